"""Choose a task's format on held-back rows, before anything is learned."""

import random
from typing import Any

import numpy as np

from concept_select.errors import InputError
from concept_select.fitting import Job, affordable
from concept_select.lm.protocol import Reader
from concept_select.metrics import separation
from concept_select.prompts import Format
from concept_select.reading import read
from concept_select.task import K, Task
from concept_select.work import Work

_SETS = 4
_TOKENS = 1_200  # of rows, for each format and set


def compare(lm: Reader, task: Task, work: Work) -> list[dict[str, Any]]:
    """How well each format tells the labels apart, after the same random sets, on the same rows.

    A format's lean towards one label does not count against it, since choosing the demonstrations undoes that.
    """
    if len(task.formats) < 2 or len(task.held_back) < 4:
        return []
    generator = random.Random(0)
    sets = [tuple(generator.sample(task.pool, min(K, len(task.pool)))) for _ in range(_SETS)]
    jobs = [
        Job(each, row)
        for seed, each in enumerate(sets)
        for row in affordable(lm, task, task.formats[0], task.held_back, _TOKENS, seed=seed)
    ]
    truth = np.array([task.choices(job.row).index(job.row.label) for job in jobs])
    groups = np.array([sets.index(job.demonstrations) for job in jobs])
    trials = []
    for index, form in enumerate(task.formats):
        try:
            with work.stage(f"Trying the {form.name} format ({form.direction}) for {task.name}"):
                scores = read(lm, task, form, jobs, fast=True, work=work).scores
        except InputError:
            if not form.instruction:  # a list of very many labels may not fit the model
                raise
            continue
        assert scores is not None
        value = np.mean([separation(scores[groups == group], truth[groups == group]) for group in set(groups)])
        trials.append({"index": index, "name": form.name, "direction": form.direction, "separation": float(value)})
    return trials


def best(task: Task, trials: list[dict[str, Any]]) -> Format:
    return task.formats[max(trials, key=lambda trial: trial["separation"])["index"] if trials else 0]
