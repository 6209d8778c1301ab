"""k-shot prediction: score the choices, or generate an answer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from concept_select.answers import match
from concept_select.errors import InputError
from concept_select.fitting import Fitted, Fitter, Job
from concept_select.lm.endpoint import BATCH, SERVED
from concept_select.lm.protocol import Reader
from concept_select.prompts import Format
from concept_select.task import Row, Task, stratified
from concept_select.work import Work

_PROBES = 16


@dataclass(frozen=True)
class Reading:
    predictions: list[str | None]  # None for a reply that is no valid answer
    scores: np.ndarray | None  # [jobs, choices], -inf where a row has fewer; None if answers were generated
    fitted: list[Fitted]

    @property
    def cut(self) -> int:
        return sum(each.cut for each in self.fitted)

    @property
    def dropped(self) -> int:
        return sum(each.dropped for each in self.fitted)


def likelihoods(
    lm: Reader, form: Format, jobs: Sequence[Job], choices: Sequence[Sequence[str]], *, fast: bool = False, work: Work
) -> Reading:
    """Each job's score for each of its choices, by the format's rule."""
    fitter = Fitter(lm, form)
    fitted = [fitter.fit(job, options) for job, options in zip(jobs, choices, strict=True)]
    found = iter(lm.score([request for each in fitted for request in each.requests], fast=fast, work=work))
    scores = np.full((len(jobs), max(map(len, choices), default=1)), -np.inf)
    for row, options in zip(scores, choices, strict=True):
        for column, (logprob, tokens) in zip(range(len(options)), found, strict=False):
            row[column] = logprob / tokens if form.rule == "mean" else logprob
    return Reading([options[best] for options, best in zip(choices, scores.argmax(1), strict=True)], scores, fitted)


def read(lm: Reader, task: Task, form: Format, jobs: Sequence[Job], *, fast: bool = False, work: Work) -> Reading:
    """Predict every job's row: by scores where there are choices and the model gives scores."""
    if task.kind != "text" and lm.can_score:
        return likelihoods(lm, form, jobs, [task.choices(job.row) for job in jobs], fast=fast, work=work)
    form.require_direct(f"{lm.name} can only generate an answer here, which")
    fitter = Fitter(lm, form)
    answers = sorted({answer for row in task.pool or task.fit for answer in task.choices(row)}, key=len)
    limit = min(fitter.limit, lm.count(answers[-1]) + 16)
    fitted = [fitter.fit(job, [""], reserve=limit) for job in jobs]
    prompts = [each.requests[0].prompt for each in fitted]
    replies = lm.generate(prompts, limit=limit, stop=form.stop(answers), work=work)
    if task.kind == "text":
        return Reading([reply or None for reply in replies], None, fitted)
    return Reading(
        [match(reply, task.choices(job.row)) for reply, job in zip(replies, jobs, strict=True)], None, fitted
    )


def read_calibrated(lm: Reader, task: Task, form: Format, jobs: Sequence[Job], *, work: Work) -> Reading:
    """Subtract each label's mean score, after the same demonstrations, over some held-back texts."""
    if not lm.can_score:
        raise InputError(f"Calibration needs scores, and {lm.name} gives none. Drop --calibrate.")
    probes = stratified(task.held_back, "calibration", cover=False)[:_PROBES]
    sets = {shown: at for at, shown in enumerate(dict.fromkeys(job.demonstrations for job in jobs))}
    found = read(lm, task, form, [*jobs, *(Job(shown, row) for shown in sets for row in probes)], work=work)
    assert found.scores is not None
    means = found.scores[len(jobs) :].reshape(len(sets), len(probes), -1).mean(1)
    scores = found.scores[: len(jobs)] - means[[sets[job.demonstrations] for job in jobs]]
    return Reading([task.labels[best] for best in scores.argmax(1)], scores, found.fitted[: len(jobs)])


def announce(lm: Reader, task: Task, rows: Sequence[Row], work: Work) -> None:
    """Say what reading these rows will ask of a server, before it is asked."""
    if lm.name.startswith(SERVED):
        count = (
            -(-sum(len(task.choices(row)) for row in rows) // BATCH)
            if lm.can_score and task.kind != "text"
            else len(rows)
        )
        work.say(f"{lm.name}: about {count:,} requests, less those already answered.")
