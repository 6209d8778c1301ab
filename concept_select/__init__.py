"""Pick the few-shot demonstrations for a prompt, with evidence that they help."""

lazy from concept_select.concepts import Concept
lazy from concept_select.data.loading import load_task
lazy from concept_select.errors import InputError
lazy from concept_select.evaluator import evaluate
lazy from concept_select.explainer import explain
lazy from concept_select.integrations.exports import export
lazy from concept_select.learner import learn
lazy from concept_select.lm.loading import load_model
lazy from concept_select.picks import Picks
lazy from concept_select.scorer import score
lazy from concept_select.selection.picking import pick, select
lazy from concept_select.work import Work

__all__ = [
    "Concept",
    "InputError",
    "Picks",
    "Work",
    "evaluate",
    "explain",
    "export",
    "learn",
    "load_model",
    "load_task",
    "pick",
    "score",
    "select",
]
