"""The published pick: the top k by a score, in the order whose concatenation scores highest."""

from dataclasses import replace

import numpy as np

from concept_select import scorer
from concept_select.selection.selection import Selection
from concept_select.task import Rows


def by_concept(selection: Selection) -> Rows:
    return _top(selection, "concept")


def by_paper(selection: Selection) -> Rows:
    if selection.concept and len(selection.concept.formats) == 1:
        selection.notes.append("The paper's score is raw here: calibrating it needs several tasks learned together.")
    return _top(selection, "paper")


def by_random_tokens(selection: Selection) -> Rows:
    """The paper's control: its score, with random vocabulary rows in place of the learned ones."""
    lm, concept, *_ = selection.learned()
    ids = np.random.default_rng(selection.seed).integers(len(lm.embeddings), size=concept.embeddings.shape[:2])
    control = replace(
        concept,
        embeddings=lm.embeddings[ids.flatten().tolist()].float().cpu().numpy().reshape(concept.embeddings.shape),
    )
    return _top(replace(selection, concept=control), "paper" if lm.tied else "concept")


def _top(selection: Selection, method: str) -> Rows:
    with selection.work.stage(f"Scoring {len(selection.pool)} candidates"):
        ranking = scorer.rank(*selection.learned(), selection.pool, method, selection.work)
    chosen = selection.fill(ranking.top(len(ranking)))
    with selection.work.stage("Choosing their order"):
        return scorer.best_order(*selection.learned(), chosen, method, selection.work)
