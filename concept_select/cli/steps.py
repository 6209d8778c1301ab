"""Each long step against a run folder, for its own command and for `pipeline`."""

import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import concept_select as cs
from concept_select.cli.options import Evaluating, Learning, Loading, Picking
from concept_select.errors import InputError
from concept_select.lm import distributed
from concept_select.lm.loading import DEFAULT_MODEL, Named, learned_on, load_local
from concept_select.results import Evaluation
from concept_select.run import Run
from concept_select.scorer import load_for
from concept_select.storage import fingerprint
from concept_select.task import Task
from concept_select.work import is_main_process
lazy from concept_select.data.loading import load_examples
lazy from concept_select.lm.local import LocalModel


def learn(
    tasks: list[Task], options: Learning, loading: Loading, seed: int, folder: Path | None
) -> tuple[Run, cs.Concept]:
    if options.concept:
        return _adopt(cs.Concept.load(options.concept), tasks, options.model, loading, folder)
    settings = options.settings(seed)
    model = loading.named(DEFAULT_MODEL if options.model is None else options.model)
    run, lm = _start(folder, tasks, model, settings, load_local)
    return run, _kept(run, lambda: cs.learn(tasks, model=lm, work=run.work(progress=True), **asdict(settings)))


def pick(run: Run, concept: cs.Concept, task: Task, options: Picking, loading: Loading, seed: int) -> cs.Picks:
    given: dict[str, Any] = asdict(options) | {
        "verify_with": options.verify_with and loading.named(options.verify_with, run.model),
        "pin": _examples(options.pin, task),
        "exclude": _examples(options.exclude, task),
    }
    picks = cs.pick(concept, task, model=loading.run_model(run), seed=seed, work=run.work(progress=True), **given)
    picks = replace(picks, settings=picks.settings | {"command": _command()})
    run.add(picks)
    return picks


def evaluate(
    run: Run,
    concept: cs.Concept,
    picks: cs.Picks | None,
    task: Task,
    options: Evaluating,
    loading: Loading,
    **given: Any,
) -> Evaluation:
    evaluation = cs.evaluate(
        picks,
        task,
        concept=concept,
        model=loading.run_model(run),
        models=[loading.named(name.strip(), run.model) for name in (options.models or run.model.name).split(",")],
        methods=options.methods,
        test_size=options.test_size,
        seeds=options.seeds,
        calibrate=options.calibrate,
        examples=_examples(options.examples, task) if options.examples else None,
        work=run.work(progress=True),
        **given,
    )
    evaluation = replace(evaluation, settings=evaluation.settings | {"command": _command()})
    run.add(evaluation)
    if options.predictions and is_main_process():
        evaluation.write_predictions(options.predictions)
    return evaluation


def require_direction(given: str | None, concept: cs.Concept, task: Task) -> None:
    if given not in (None, learned := concept.format(task.name).direction):
        raise InputError(
            f"--direction {given} conflicts with this run, which was learned as {learned}. "
            "Drop the flag, or learn again with it."
        )


def _adopt(
    concept: cs.Concept, tasks: list[Task], name: str | None, loading: Loading, folder: Path | None
) -> tuple[Run, cs.Concept]:
    """A run around a stored concept. `name` is for a model that has moved since."""
    for task in tasks:
        concept.index(task.name)
    model = replace(loading.named(name or concept.model), chat=learned_on(concept).chat)
    run, _ = _start(folder, tasks, model, concept.fingerprint, partial(load_for, concept))
    return run, _kept(run, lambda: concept)


def _start(
    folder: Path | None, tasks: list[Task], model: Named, source: object, load: Callable[[Named], LocalModel]
) -> tuple[Run, LocalModel]:
    """`source` is what else the concept depends on. A folder in use is refused before the model loads."""
    request = fingerprint([task.fingerprint for task in tasks], model.name, model.chat, source)
    Run.require_free(folder, request)
    lm = load(model)
    return Run.start(folder, tasks, model, request, lm.fingerprint, _command()), lm


def _kept(run: Run, make: Callable[[], cs.Concept]) -> cs.Concept:
    if distributed.from_main(run.concept_path.exists()):
        return run.concept()
    concept = make()
    if is_main_process():
        concept.save(run.concept_path)
    return concept


def _examples(values: list[str] | None, task: Task) -> list[Any]:
    """Row ids, alone or with commas, and files of examples."""
    return [
        example
        for value in values or ()
        for example in (
            map(int, value.split(",")) if re.fullmatch(r"\d+(, ?\d+)*", value) else load_examples(value, task)
        )
    ]


def _command() -> str:
    return shlex.join(["concept-select", *sys.argv[1:]])
