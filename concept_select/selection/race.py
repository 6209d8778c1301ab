"""Try sets of demonstrations on held-back rows, and count the tokens that it takes."""

import random
from collections.abc import Sequence

import numpy as np

from concept_select import metrics
from concept_select.fitting import Fitter, Job, row_cost
from concept_select.lm.endpoint import SERVED
from concept_select.lm.protocol import Reader
from concept_select.prompts import Format
from concept_select.reading import announce, likelihoods, read
from concept_select.selection import measure
from concept_select.selection.selection import Selection
from concept_select.task import Row, Rows, stratified

_RIVALS = 2
_SURE = 30.0  # the score that a generated answer has over the others


class Race:
    """One reader's scores for sets and rows. None is computed twice."""

    def __init__(self, selection: Selection, lm: Reader, form: Format) -> None:
        self.selection, self.task, self.lm, self.form = selection, selection.task, lm, form
        self.fitter = Fitter(lm, form)
        self.rows = tuple(
            stratified(self.task.held_back, ("race", selection.seed), by_label=self.task.kind == "labels", cover=False)
        )
        self.width = max(len(self.task.choices(row)) for row in (*self.rows, *selection.pool))
        self.spent = self._counted = 0
        self._scale = 1.0  # tokens really run for each one expected, since texts share their first words
        self._known: dict[tuple[Rows, Row, bool], np.ndarray] = {}
        self._costs: dict[Row, int] = {}
        self.partial = lm.can_score and len(self.task.labels) > 1 + _RIVALS and self._rivals_save()

    def _rivals_save(self) -> bool:
        """Where scoring every label would cost far more, a row is scored on its own label and two rivals."""
        whole, few = (
            sum(row_cost(self.fitter, row, self.task.labels[:count]) for row in self.rows[:8])
            for count in (None, 1 + _RIVALS)
        )
        return whole > 1.9 * few

    def announce(self) -> None:
        """Say what the budget will ask of a server, before it is asked."""
        if self.lm.name.startswith(SERVED):
            tries = (
                self.selection.budget
                * len(self.rows)
                / self.cost([self.selection.fill(self.selection.pool)], self.rows)
            )
            announce(self.lm, self.task, self.rows[:1] * round(tries), self.selection.work)

    def choices(self, row: Row) -> Sequence[str]:
        if not self.partial:
            return self.task.choices(row)
        others = [label for label in self.task.labels if label != row.label]
        return [row.label, *random.Random(row.text).sample(others, _RIVALS)]

    def cost(self, sets: Sequence[Rows], rows: Sequence[Row]) -> float:
        """Tokens to try every set on every row."""
        return self._scale * self._estimate(sets, rows)

    def _estimate(self, sets: Sequence[Rows], rows: Sequence[Row]) -> int:
        """Only the packed engine shares what prompts have in common."""
        for row in rows:
            if row not in self._costs:
                self._costs[row] = row_cost(self.fitter, row, self.choices(row) if self.lm.can_score else [row.label])
        own, top = len(sets) * sum(self._costs[row] for row in rows), self.lm.count(self.form.instruction)
        if getattr(self.lm, "parts", None):
            return (
                own
                + top
                + sum(
                    self.fitter.length(start[-1])
                    for start in {each[:end] for each in sets for end in range(1, len(each) + 1)}
                )
            )
        prompts = sum(len(self.choices(row)) if self.lm.can_score else 1 for row in rows)
        return own + prompts * sum(top + sum(map(self.fitter.length, each)) for each in sets)

    def affordable(self, sets: Sequence[Rows], rows: Sequence[Row], tokens: float, least: int = 0) -> Rows:
        """The first rows on which these sets can be tried with this many tokens."""
        fixed, count = self.cost(sets, []), 0
        tokens -= fixed
        while count < len(rows) and (
            (tokens := tokens - self.cost(sets, rows[count : count + 1]) + fixed) >= 0 or count < least
        ):
            count += 1
        return tuple(rows[:count])

    def scores(self, sets: Sequence[Rows], rows: Sequence[Row], *, exact: bool = False) -> np.ndarray:
        """[sets, rows, choices], with -inf for a choice that was not scored."""
        jobs = [Job(each, row) for each in dict.fromkeys(sets) for row in rows if (each, row, exact) not in self._known]
        if jobs:
            tried = list(dict.fromkeys(job.demonstrations for job in jobs))
            expected = max(1, round(self.cost(tried, rows) * len(jobs) / (len(tried) * len(rows))))
            self.selection.labels_seen.update(rows)
            before = self.selection.work.tokens
            for job, found in zip(jobs, self._read(jobs, exact), strict=True):
                self._known[*job, exact] = found
            used = self.selection.work.tokens - before or expected  # a model of the user's may not count
            self.spent += used
            self._scale *= (used / expected) ** (expected / (expected + self._counted))
            self._counted += expected
        return np.array([[self._known[each, row, exact] for row in rows] for each in sets])

    def truth(self, rows: Sequence[Row]) -> np.ndarray:
        return np.array([self.task.choices(row).index(row.label) for row in rows])

    def values(self, scores: np.ndarray, rows: Sequence[Row], temperature: float = 0) -> np.ndarray:
        """How good each set is, from its scores on these rows."""
        return measure.values(self.selection.measure, self.task, self.truth(rows), scores, temperature)

    def judge(
        self, sets: Sequence[Rows], rows: Sequence[Row], *, exact: bool = False, screened: Sequence[Row] = ()
    ) -> list[Rows]:
        """The sets, best first, on these rows and those `screened` earlier. One with a single answer comes last."""
        scores = self.scores(sets, rows, exact=exact)
        if earlier := [row for row in screened if row not in rows]:
            scores, rows = np.concatenate([scores, self.scores(sets, earlier)], 1), [*rows, *earlier]
        values = self.values(scores, rows, measure.SOFTNESS * spread(scores))
        answers = scores.argmax(-1)
        constant = (answers == answers[:, :1]).all(1) & (len(set(self.truth(rows))) > 1)
        return [sets[at] for at in np.lexsort((-values, constant))]

    def _read(self, jobs: list[Job], exact: bool) -> np.ndarray:
        task, work = self.task, self.selection.work
        table = np.full((len(jobs), self.width), -np.inf)
        if self.lm.can_score:
            offered = [self.choices(job.row) for job in jobs]
            scores = likelihoods(self.lm, self.form, jobs, offered, fast=not exact, work=work).scores
            assert scores is not None
            for line, job, names, found in zip(table, jobs, offered, scores, strict=True):
                line[[task.labels.index(name) for name in names] if self.partial else slice(len(names))] = found[
                    : len(names)
                ]
                if task.kind == "text":  # per token, so that long answers do not decide alone
                    line /= max(1, self.lm.count(job.row.label))
            return table
        for line, job, said in zip(
            table, jobs, read(self.lm, task, self.form, jobs, work=work).predictions, strict=True
        ):
            names = task.choices(job.row)
            line[: len(names)] = measure.as_scores(task, job.row, said, _SURE)
        return table


def spread(scores: np.ndarray) -> float:
    """How far a label's score moves from row to row, which sets the scale for everything smooth."""
    if scores.shape[-1] < 2:
        return 1.0
    finite = np.isfinite(scores)
    if not finite.all():
        best = np.sort(scores, -1)
        return float(np.median(best[..., -1] - best[..., -2])) / 2
    return float(metrics.centred(scores).std(-2).mean())
