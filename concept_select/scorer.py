"""Rank labelled examples by P(θ | x, y), the probability of the concept given the example.

`paper`    the mean log-probability of θ's tokens after the example; across several tasks, a softmax of those.
`concept`  Bayes' rule, with the base model as the average over concepts:
           log P(target | θ, context) - log P(target | context)
"""

import random
from collections.abc import Sequence
from itertools import permutations
from math import factorial

lazy import numpy as np
lazy import torch

from concept_select.concepts import Concept
from concept_select.errors import InputError, require_positive
from concept_select.fitting import Fitter, Job
from concept_select.lm.loading import Model, learned_on, load_local
from concept_select.results import Ranked, Ranking
from concept_select.task import Row, Rows, Task, stratified
from concept_select.work import Work
lazy from concept_select.lm.local import LocalModel
lazy from concept_select.lm.packing import Scored
lazy from concept_select.metrics import softmax
lazy from concept_select.prompts import Format

METHODS = ("concept", "paper")
_TEMPERATURE = 50  # as published
_ORDERS = 24


def score(
    concept: Concept,
    task: Task,
    *,
    model: Model | None = None,
    method: str = "concept",
    pool: int | None = None,
    seed: int = 0,
    work: Work | None = None,
) -> Ranking:
    """Score every row of the task's pool, or a sample of `pool` rows. The model is the concept's by default."""
    if method not in METHODS:
        raise InputError(f"Unknown score {method!r}. Use {' or '.join(METHODS)}.")
    require_positive(pool=pool)
    form = concept.format(task.name)
    return rank(
        load_for(concept, model), concept, task.name, form, sample_pool(task, pool, seed), method, work or Work()
    )


def load_for(concept: Concept, model: Model | None) -> LocalModel:
    lm = load_local(learned_on(concept) if model is None else model)
    concept.require_model(lm.name, lm.fingerprint)
    return lm


def sample_pool(task: Task, size: int | None, seed: int) -> Rows:
    return tuple(stratified(task.pool, ("pool", seed), by_label=task.kind == "labels")[:size])


def rank(
    lm: LocalModel,
    concept: Concept,
    task: str,
    form: Format,
    rows: Sequence[Row],
    method: str,
    work: Work,
    *,
    fast: bool = False,
) -> Ranking:
    scores = score_sets(lm, concept, task, form, [(row,) for row in rows], method, work, fast=fast)
    entries = sorted(map(Ranked, rows, scores.tolist(), strict=True), key=lambda entry: (-entry.score, entry.row.text))
    name = method if method == "concept" else f"paper ({'calibrated' if len(concept.formats) > 1 else 'raw'})"
    return Ranking(tuple(entries), name)


def best_order(lm: LocalModel, concept: Concept, task: str, form: Format, rows: Rows, method: str, work: Work) -> Rows:
    """The order whose concatenation scores highest, as in the paper."""
    candidates = orders(rows)
    return (
        candidates[int(score_sets(lm, concept, task, form, candidates, method, work).argmax())]
        if len(rows) > 1
        else rows
    )


def orders(rows: Rows) -> list[Rows]:
    """Every order of up to four rows, and a fixed sample of the orders of more."""
    if factorial(len(rows)) <= _ORDERS:
        return list(permutations(rows))
    generator = random.Random(0)
    return [rows, *(tuple(generator.sample(rows, len(rows))) for _ in range(_ORDERS - 1))]


def score_sets(
    lm: LocalModel,
    concept: Concept,
    task: str,
    form: Format,
    sets: Sequence[Rows],
    method: str,
    work: Work,
    *,
    fast: bool = False,
) -> np.ndarray:
    """One score for each sequence of examples."""
    prefixed = lm.with_prefix(concept.tokens(task))
    fitter = Fitter(prefixed, form)  # leaves room for θ, before the examples or after

    if method == "concept":
        requests = [
            fitter.fit(Job(rows[:at], row), [row.label]).requests[0] for rows in sets for at, row in enumerate(rows)
        ]
        work.expect(sum(reader.cost(reader.encode(requests)) for reader in (prefixed, lm)))
        given, alone = (
            [found.logprob for found in reader.score(requests, fast=fast, work=work)] for reader in (prefixed, lm)
        )
        owners = np.repeat(np.arange(len(sets)), [len(rows) for rows in sets])
        return np.bincount(owners, np.subtract(given, alone), len(sets))

    if not lm.tied:
        raise InputError(
            f"The paper's score needs a head tied to the embeddings, and {lm.name} has its own. Use the concept score."
        )
    tasks, size, width = concept.embeddings.shape
    examples = lm.encode([fitter.fit(Job(rows[:-1], rows[-1]), [rows[-1].label]).requests[0] for rows in sets])
    sequences = [
        Scored(example.ids + lm.soft_ids(t * size, (t + 1) * size), size) for example in examples for t in range(tasks)
    ]
    soft = torch.as_tensor(concept.embeddings.reshape(-1, width), device=lm.embeddings.device)
    raw = np.reshape(lm.run(sequences, soft, join=True, work=work), (len(sets), tasks)) / size
    return raw[:, 0] if tasks == 1 else softmax(raw / _TEMPERATURE)[:, concept.index(task)]
