"""How the picks and the concept change a model's reading of one text."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from concept_select.concepts import Concept
from concept_select.errors import InputError
from concept_select.fitting import Fitter, Job, affordable
from concept_select.lm.loading import Model, load_model
from concept_select.metrics import softmax
from concept_select.picks import Picks
from concept_select.prompts import Prompt
from concept_select.reading import likelihoods, read
from concept_select.results import Explanation, Token
from concept_select.task import Row, Task
from concept_select.work import Work
lazy from concept_select.lm.local import LocalModel

_DISPUTE_TOKENS = 6_000


def explain(picks: Picks, text: str, *, model: Model | None = None, options: Sequence[str] = ()) -> Explanation:
    """Each label's probability with no demonstrations, the picks, the concept, and the picks less each one."""
    labels, rows, form = picks.labels or tuple(options), picks.rows, picks.format
    if not text.strip() or len(labels) < 2:
        raise InputError(
            "Give a text to explain, and two or more answers with --option if the task has no fixed labels."
        )
    lm = load_model(picks.model if model is None else model)
    row = Row(-1, text, labels[0], tuple(options))
    sets = {"no demonstrations": (), "picks": rows} | {
        f"picks without {at + 1} (row {each.id})": rows[:at] + rows[at + 1 :] for at, each in enumerate(rows)
    }

    def shares(reader: Any, shown: Sequence[tuple[Row, ...]]) -> list[list[float]]:
        scores = likelihoods(
            reader, form, [Job(each, row) for each in shown], [labels] * len(shown), work=Work()
        ).scores
        assert scores is not None
        return softmax(scores).tolist()

    probabilities = dict(zip(sets, shares(lm, list(sets.values())), strict=True))
    if picks.concept and picks.concept.model_fingerprint == getattr(lm, "fingerprint", None):
        (probabilities["concept"],) = shares(lm.with_prefix(picks.concept.tokens(picks.task)), [()])
    if not hasattr(lm, "alternatives"):
        return Explanation(text, labels, probabilities, [])

    # The text's tokens are read where the prompt has them; a channel prompt has them after the likeliest label.
    likeliest = labels[probabilities["picks"].index(max(probabilities["picks"]))]
    fitter = Fitter(lm, form)
    head = fitter.fit(Job(rows, row), [likeliest]).requests[0].prompt
    lead = (form.context + form.target).partition("{text}")[0].replace("{label}", likeliest)
    before = head._replace(query=lead).text()
    kept = before.rstrip(" ")
    found = lm.alternatives(Prompt(kept), before[len(kept) :] + fitter.clip(text).strip())
    return Explanation(text, labels, probabilities, [Token(*each) for each in found])


class Dispute(NamedTuple):
    row: Row
    probability: float  # of its label, by the concept
    instead: str


def disputed(concept: Concept, task: Task, lm: LocalModel, work: Work, most: int = 10) -> list[Dispute]:
    """Among some training rows, those whose label the concept finds least likely."""
    prefixed, form = lm.with_prefix(concept.tokens(task.name)), concept.format(task.name)
    rows = affordable(lm, task, form, task.held_back + task.pool, _DISPUTE_TOKENS)
    with work.stage("Looking for disputed labels"):
        found = read(prefixed, task, form, [Job((), row) for row in rows], work=work)
    assert found.scores is not None
    disputes = [
        Dispute(row, float(shares[task.choices(row).index(row.label)]), str(said))
        for row, shares, said in zip(rows, softmax(found.scores), found.predictions, strict=True)
        if said != row.label
    ]
    return sorted(disputes, key=lambda each: each.probability)[:most]
