"""k-shot in-context learning on test rows: each method's demonstrations, read by each model."""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from concept_select.answers import is_right
from concept_select.concepts import Concept
from concept_select.errors import InputError, require_positive
from concept_select.fitting import Job
from concept_select.lm import loading
from concept_select.lm.loading import Loaded, Model
from concept_select.lm.protocol import Reader
from concept_select.picks import Picks
from concept_select.prompts import Format
from concept_select.results import Evaluation
from concept_select.scorer import sample_pool
from concept_select.selection import methods as registry
from concept_select.selection.selection import BUDGET, POOL, Selection, Selector, as_rows
from concept_select.task import K, Rows, Task, text_key
from concept_select.work import Work
lazy from concept_select import metrics, reading, summary

METHODS = ("picked", "prefix", "zero-shot", *registry.PER_TEXT, *registry.FIXED)
TEST_SIZE = 300


@dataclass(frozen=True)
class _Trial:
    """One method's prompts for one seed."""

    method: str
    seed: int
    jobs: list[Job]
    cost: dict[str, int] = field(default_factory=dict)


def evaluate(
    picks: Picks | Concept | None,
    task: Task,
    *,
    models: Model | Sequence[Model] | None = None,
    methods: str | Sequence[str | Selector] | None = None,
    test_size: int = TEST_SIZE,
    seeds: int | Sequence[int] = 1,
    format: str | None = None,
    calibrate: bool = False,
    examples: Iterable[Any] | None = None,
    concept: Concept | None = None,
    model: Model | None = None,
    k: int | None = None,
    pool: int = POOL,
    budget: int = BUDGET,
    work: Work | None = None,
) -> Evaluation:
    """Compare methods on the task's test rows. `models` read the prompts, one in memory at a time.

    A method is a name in METHODS or a function of a `Selection`. `examples` adds a fixed set, as "yours".
    `model` is the one that selects: the concept's, by default.
    """
    if isinstance(picks, Concept):
        picks, concept = None, picks
    if picks is not None and picks.task != task.name:
        raise InputError(
            f"These picks are for {picks.task}, not {task.name}. "
            f"Pick for this task, or load it with name={picks.task!r}."
        )
    concept, work = concept or (picks.concept if picks is not None else None), work or Work()
    own = picks.format if picks is not None else concept.format(task.name) if concept else task.formats[0]
    form = task.format_named(format, own) if format else own
    notes = [
        f"Every method is read in the {form.name} format ({form.direction}), not the run's {own.name} "
        f"({own.direction})."
    ] * (form != own)
    readers: list[Any] = list(models) if isinstance(models, list | tuple) else [] if models is None else [models]
    picker = model or _picker(picks, concept, readers)
    readers = readers or [picker]
    chosen = _methods(methods, has_picks=picks is not None, has_concept=concept is not None)
    fixed: dict[str, Rows] = {"zero-shot": (), "prefix": (), "picked": picks.rows if picks is not None else ()}
    if examples is not None:
        fixed["yours"], chosen["yours"] = as_rows(examples, task), None
    k = k if k is not None else len(picks) if picks is not None else K
    require_positive(pool=pool, budget=budget)
    check_request(task, methods, test_size, seeds, calibrate=calibrate)
    task.require_k(k if set(chosen) - set(fixed) else 0, pool)
    for reader in readers:
        loading.check(reader)
    test = _unseen(task, [row for name in chosen for row in fixed.get(name, ())], notes)

    loaded, trials = Loaded(), []
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        rows = random.Random(f"test {seed}").sample(test, min(test_size, len(test)))
        for name, function in chosen.items():
            if name in fixed:
                cost = (
                    picks.cost
                    if picks is not None and name == "picked"
                    else {
                        "labels": _learned_labels(concept, task) if name == "prefix" else len(fixed[name]),
                        "tokens": 0,
                    }
                )
                trials.append(_Trial(name, seed, [Job(fixed[name], row) for row in rows], cost))
            else:
                selection = Selection(
                    task.blind(),
                    form,
                    sample_pool(task, pool, seed),
                    k,
                    seed,
                    picker,
                    picker,
                    concept,
                    budget,
                    work=work,
                    loaded=loaded,
                    notes=notes,
                )
                trials.append(_select(name, function or registry.selector(name), selection, rows))

    by_model = {}
    for reader in sorted(readers, key=lambda each: not loaded.holds(each)):
        by_model[loading.name_of(reader)] = _read(
            loaded.get(reader), task, form, trials, concept, calibrate, notes, work
        )
    results = [each for name in dict.fromkeys(map(loading.name_of, readers)) for each in by_model[name][0]]
    predictions = [each for name in dict.fromkeys(map(loading.name_of, readers)) for each in by_model[name][1]]
    if not results:
        raise InputError(notes[-1])
    shown = next((trial for trial in trials if trial.jobs[0].demonstrations), trials[0]).jobs[0]
    context, target = form.parts(shown.row.text, shown.row.label, shown.row.options)
    settings = {
        "k": k,
        "pool": pool,
        "test_size": test_size,
        "calibrate": calibrate,
        "prompt": form.head(shown.demonstrations)._replace(query=context).text() + target,
    }
    return Evaluation(
        task.name,
        form,
        settings,
        results,
        summary.summarise(task, predictions),
        _majority(task, trials),
        predictions,
        list(dict.fromkeys(notes)),
    )


def check_request(
    task: Task,
    methods: str | Sequence[str | Selector] | None,
    test_size: int,
    seeds: int | Sequence[int],
    *,
    calibrate: bool,
) -> None:
    """What can be refused before anything is learned."""
    require_positive(test_size=test_size, seeds=seeds if isinstance(seeds, int) else len(seeds))
    _methods(methods, has_picks=True, has_concept=True)
    _unseen(task, [], [])
    if calibrate and (task.kind != "labels" or not task.held_back):
        raise InputError(
            f"Calibration needs fixed labels and held-back rows, which {task.name} lacks. Drop --calibrate."
        )


def _picker(picks: Picks | None, concept: Concept | None, readers: list[Any]) -> Any:
    """The model that chose before. A loaded reader of that name saves loading it again."""
    known = loading.learned_on(concept) if concept else None if picks is None else loading.Named(picks.model)
    same = (reader for reader in readers if known is None or loading.name_of(reader) == known.name)
    return next(same, known or loading.DEFAULT_MODEL)


def _methods(
    methods: str | Sequence[str | Selector] | None, *, has_picks: bool, has_concept: bool
) -> dict[str, Selector | None]:
    if methods is None:
        methods = ["picked"] * has_picks + ["uniform", "zero-shot"] + ["prefix"] * has_concept
    chosen: dict[str, Selector | None] = {}
    for method in methods.split(",") if isinstance(methods, str) else methods:
        if isinstance(method, str):
            name = method.strip().replace("_", "-")
            registry.require(name, METHODS, has_concept=has_concept)
            chosen[name] = None
        else:
            name = getattr(method, "__name__", type(method).__name__)
            chosen[name if name not in (*chosen, *METHODS, "yours") else f"{name} {len(chosen) + 1}"] = method
    if "picked" in chosen and not has_picks:
        raise InputError("Nothing is picked yet. Run `concept-select pick`, or leave `picked` out of the methods.")
    if not chosen:
        raise InputError(f"No method is named. Use some of: {', '.join(METHODS)}.")
    return chosen


def _unseen(task: Task, shown: Sequence[Any], notes: list[str]) -> Rows:
    keys = {text_key(row.text) for row in shown}
    test = tuple(row for row in task.test if text_key(row.text) not in keys)
    if len(test) < len(task.test):
        notes.append(
            f"{len(task.test) - len(test)} test rows are among the given demonstrations, and were left out for every "
            "method."
        )
    if not test:
        raise InputError(
            f"{task.name} has no rows to test on. Give at least three rows of each label, or a folder with a test file."
        )
    return test


def _learned_labels(concept: Concept | None, task: Task) -> int:
    return int(concept.learning.get("labels", {}).get(task.name, 0)) if concept else 0


def _select(name: str, function: Selector, selection: Selection, rows: Sequence[Any]) -> _Trial:
    before = selection.work.tokens
    chosen = function(selection) if selection.k else ()
    sets = chosen([row.text for row in rows]) if callable(chosen) else [chosen] * len(rows)
    cost = selection.cost(before, learned=name in registry.WITH_CONCEPT)
    return _Trial(name, selection.seed, [Job(tuple(each), row) for each, row in zip(sets, rows, strict=True)], cost)


def _read(
    lm: Reader,
    task: Task,
    form: Format,
    trials: list[_Trial],
    concept: Concept | None,
    calibrate: bool,
    notes: list[str],
    work: Work,
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    results, predictions = [], []
    reading.announce(lm, task, [job.row for trial in trials if trial.method != "prefix" for job in trial.jobs], work)
    for trial in trials:
        reader: Any = lm
        if trial.method == "prefix":
            assert concept is not None
            if getattr(lm, "fingerprint", None) != concept.model_fingerprint:
                notes.append(f"`prefix` is read only by {concept.model}, the model that the concept was learned on.")
                continue
            reader = reader.with_prefix(concept.tokens(task.name))
        with work.stage(f"{lm.name}, {trial.method}, seed {trial.seed}"):
            found = (reading.read_calibrated if calibrate else reading.read)(reader, task, form, trial.jobs, work=work)
        key = {"model": lm.name, "method": trial.method, "seed": trial.seed}
        made = [
            key
            | {
                "row": row.id,
                "text": row.text,
                "label": row.label,
                "prediction": said,
                "right": is_right(task, row, said),
            }
            | {
                "scores": None if found.scores is None else found.scores[at, : len(task.choices(row))].tolist(),
                "demonstrations": [each.id for each in shown],
            }
            for at, ((shown, row), said) in enumerate(zip(trial.jobs, found.predictions, strict=True))
        ]
        rule = "generated" if found.scores is None else form.rule
        counts = {"invalid": found.predictions.count(None), "cut": found.cut, "dropped": found.dropped}
        results.append(
            key
            | summary.levels(task, made)
            | {
                "format": form.name,
                "direction": form.direction,
                "rule": rule,
                "parameters": getattr(lm, "parameters", None),
            }
            | counts
            | {f"{what}_used": n for what, n in trial.cost.items()}
        )
        predictions += made
        if any(counts.values()):
            notes.append(
                f"{lm.name}, {trial.method}: "
                + ", ".join(f"{n} {_COUNTED[what]}" for what, n in counts.items() if n)
                + "."
            )
    notes += getattr(lm, "notes", [])
    return results, predictions


_COUNTED = {
    "invalid": "replies were no valid answer and count as wrong",
    "cut": "prompts had a text cut",
    "dropped": "demonstrations were dropped to fit",
}


def _majority(task: Task, trials: list[_Trial]) -> dict[str, Any] | None:
    truth = [job.row.label for trial in trials if trial.method == trials[0].method for job in trial.jobs]
    return (
        {"label": task.commonest} | metrics.levels(truth, [task.commonest] * len(truth), fixed=True)
        if task.labels
        else None
    )
