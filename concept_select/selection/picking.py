"""`pick`: check the request, run one method, and attach the evidence."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any

from concept_select import scorer
from concept_select.concepts import Concept
from concept_select.data.loading import load_task
from concept_select.data.table import Layout
from concept_select.errors import InputError, require_positive
from concept_select.learner import Settings, learn
from concept_select.lm import loading
from concept_select.lm.loading import Model
from concept_select.picks import Demonstration, Picks
from concept_select.selection import measure as measures
from concept_select.selection import methods
from concept_select.selection.selection import BUDGET, POOL, Measure, Selection, as_rows
from concept_select.task import K, Rows, Task, text_key
from concept_select.work import Work
lazy from concept_select.selection.audit import audit as run_audit


def pick(
    concept: Concept | None,
    task: Task,
    *,
    model: Model | None = None,
    k: int = K,
    method: str = methods.DEFAULT,
    pool: int = POOL,
    budget: int = BUDGET,
    verify_with: Model | None = None,
    pin: Iterable[Any] = (),
    exclude: Iterable[Any] = (),
    max_tokens: int | None = None,
    measure: Measure | None = None,
    seed: int = 0,
    audit: bool = True,
    work: Work | None = None,
) -> Picks:
    """Choose k demonstrations from the task's pool. The model is the concept's by default.

    `pin` and `exclude` take row ids or (text, label) pairs. `measure` is a scikit-learn scorer's name, or a
    function of (true labels, predicted labels) where more is better.
    `audit=False` skips the comparison with random sets.
    """
    check_pick(task, method, k, pool, budget, max_tokens, measure, has_concept=concept is not None)
    form = concept.format(task.name) if concept else task.formats[0]
    model = model or (loading.learned_on(concept) if concept else loading.DEFAULT_MODEL)
    loading.check(verify_with or model)
    pinned, barred = as_rows(pin, task), as_rows(exclude, task, lenient=True)
    if len(pinned) > k or _texts(pinned) & _texts(barred):
        raise InputError(
            f"{len(pinned)} rows are pinned, and k is {k}. Raise k or pin fewer, and exclude none of them."
        )

    def without(rows: Rows, others: Rows) -> Rows:
        keys = _texts(others)
        return tuple(row for row in rows if text_key(row.text) not in keys)

    free = replace(task.blind(), pool=without(task.pool, pinned + barred), held_back=without(task.held_back, pinned))
    free.require_k(k - len(pinned), pool)
    candidates = scorer.sample_pool(free, pool, seed)
    selection = Selection(
        free,
        form,
        candidates,
        k,
        seed,
        model,
        verify_with or model,
        concept,
        budget,
        pinned,
        max_tokens,
        measure,
        work or Work(),
    )
    before = selection.work.tokens
    chosen = methods.selector(method)(selection) if k else ()
    assert isinstance(chosen, tuple)
    cost = selection.cost(before, learned=method in methods.WITH_CONCEPT)
    evidence = (
        run_audit(selection, chosen, without(task.audit, pinned)) if audit and k and len(candidates) >= k else None
    )
    if k:
        selection.notes.extend([*getattr(selection.judge(), "notes", []), *_too_long(selection, chosen)])
    scores: list[float | None] = [None] * k
    if concept and k:
        scores = scorer.score_sets(
            *selection.learned(),
            [(row,) for row in chosen],
            "paper" if method == "paper" else "concept",
            selection.work,
        ).tolist()
    shown = tuple(
        Demonstration(row.id, row.text, row.label, score, row.options)
        for row, score in zip(chosen, scores, strict=True)
    )
    settings = {
        "k": k,
        "pool": pool,
        "budget": budget,
        "seed": seed,
        "rule": form.rule,
        "verify_with": verify_with and loading.name_of(verify_with),
    }
    return Picks(
        shown,
        form,
        task.name,
        task.labels,
        method,
        loading.name_of(model),
        evidence,
        tuple(dict.fromkeys(selection.notes)),
        cost,
        settings,
        concept,
    )


def select(
    source: Any,
    *,
    k: int = K,
    model: Model = loading.DEFAULT_MODEL,
    seed: int = 0,
    work: Work | None = None,
    **options: Any,
) -> Picks:
    """Learn and pick in one call. The other keywords go to `load_task`, `learn` or `pick`; `budget` is `pick`'s."""

    def take(*names: str) -> dict[str, Any]:
        return {name: options.pop(name) for name in names if name in options}

    reading = take("direction", "format", "instruction", "name", *(each.name for each in fields(Layout)))
    learning = take(*(each.name for each in fields(Settings) if each.name != "budget"))
    task = source if isinstance(source, Task) else load_task(source, **reading)
    check_pick(
        task,
        k=k,
        has_concept=True,
        **{name: options[name] for name in ("method", "pool", "budget", "max_tokens", "measure") if name in options},
    )
    lm = loading.load_local(model)
    return pick(
        learn(task, model=lm, seed=seed, work=work, **learning), task, model=lm, k=k, seed=seed, work=work, **options
    )


def check_pick(
    task: Task,
    method: str = methods.DEFAULT,
    k: int = K,
    pool: int = POOL,
    budget: int = BUDGET,
    max_tokens: int | None = None,
    measure: Measure | None = None,
    *,
    has_concept: bool,
) -> None:
    """What can be refused before anything is learned."""
    if method in methods.PER_TEXT:
        raise InputError(
            f"{method} gives each text its own set, so there is none to pick. Use `evaluate --methods {method}`."
        )
    methods.require(method, methods.FIXED, has_concept=has_concept)
    require_positive(pool=pool, budget=budget, max_tokens=max_tokens)
    task.require_k(k, pool)
    measures.require(measure, task)


def _texts(rows: Rows) -> set[str]:
    return {text_key(row.text) for row in rows}


def _too_long(selection: Selection, chosen: Rows) -> list[str]:
    lm = selection.judge()
    size = lm.length(selection.format.head(chosen))
    if size + lm.window // 4 <= lm.window and all(lm.count(row.text) <= lm.window // 4 for row in chosen):
        return []
    return [
        f"These picks have {size:,} tokens and {lm.name} reads {lm.window:,}, so trials may have cut texts or dropped "
        "the earliest. Try --max-tokens."
    ]
