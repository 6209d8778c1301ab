"""Measure chosen demonstrations against random sets, on rows that chose nothing."""

from dataclasses import replace
from typing import Any

from concept_select import metrics, reading
from concept_select.answers import is_right
from concept_select.fitting import Job, affordable
from concept_select.selection.selection import Selection
from concept_select.selection.uniform import uniform
from concept_select.task import Rows

_ROWS, _TOKENS = (40, 300), 6_000


def audit(selection: Selection, chosen: Rows, audit_rows: Rows) -> dict[str, Any] | None:
    task, form, work, lm = selection.task, selection.format, selection.work, selection.judge()
    tokens = min(_TOKENS, selection.budget / 10)
    rows = affordable(
        lm, task, form, audit_rows, tokens, seed=selection.seed, least=_ROWS[0] if task.kind != "text" else 20
    )[: _ROWS[1]]
    if len(rows) < 2:
        return None
    sets = uniform(replace(selection, pinned=(), seed=selection.seed + 1))([row.text for row in rows])
    jobs = [*(Job(chosen, row) for row in rows), *map(Job, sets, rows, strict=True)]
    reading.announce(lm, task, [job.row for job in jobs], work)
    with work.stage(f"Auditing on {len(rows)} rows"):
        said = reading.read(lm, task, form, jobs, work=work).predictions
    right = [is_right(task, job.row, each) for job, each in zip(jobs, said, strict=True)]
    fixed = bool(task.labels)
    truth, outcomes = metrics.outcomes([job.row.label for job in jobs], said, right, fixed=fixed)
    truth, ours, theirs = truth[: len(rows)], outcomes[: len(rows)], outcomes[len(rows) :]
    return {
        "model": lm.name,
        "n": len(rows),
        "picked": metrics.levels(truth, ours, fixed=fixed),
        "uniform": metrics.levels(truth, theirs, fixed=fixed),
        "gains": metrics.paired_gain(truth, ours, theirs, rows, sets, fixed=fixed),
        "only_label": metrics.only_label(truth, ours),
    }
