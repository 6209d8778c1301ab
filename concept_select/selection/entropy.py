"""GlobalE (Lu et al. 2022): one random set, in the order whose predicted labels have the most entropy.

It uses no further labels. Its probes are held-back texts, where the paper generates its own.
"""

from collections import Counter
from math import log

from concept_select.errors import InputError
from concept_select.fitting import Job, affordable
from concept_select.reading import read
from concept_select.scorer import orders
from concept_select.selection.selection import Selection
from concept_select.task import Rows


def entropy(selection: Selection) -> Rows:
    task, form, lm = selection.task, selection.format, selection.judge()
    if task.kind != "labels":
        raise InputError(f"`entropy` needs fixed labels, and {task.name} has none. Leave that method out.")
    candidates = orders(selection.random_set())
    probes = affordable(lm, task, form, task.held_back, selection.budget / 4 / len(candidates), seed=selection.seed)

    def spread(order: Rows) -> float:
        counts = Counter(
            read(lm, task, form, [Job(order, row) for row in probes], fast=True, work=selection.work).predictions
        )
        return -sum(count * log(count / len(probes)) for count in counts.values())

    with selection.work.stage("Trying orders", selection.budget / 4):
        return max(candidates, key=spread)
