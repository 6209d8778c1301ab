"""How the picks and the concept change a model's reading of one text."""

from collections.abc import Sequence
from typing import Any

from concept_select.errors import InputError
from concept_select.fitting import Fitter, Job
from concept_select.lm.loading import Model, load_model
from concept_select.metrics import softmax
from concept_select.picks import Picks
from concept_select.prompts import Prompt
from concept_select.reading import likelihoods
from concept_select.results import Explanation, Token
from concept_select.task import Row
from concept_select.work import Work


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
