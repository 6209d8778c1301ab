"""k-shot prediction: fit each prompt to the model, then score the choices or generate an answer."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from concept_select.errors import InputError
from concept_select.lm.endpoint import BATCH, SERVED
from concept_select.lm.protocol import Reader, Request
from concept_select.prompts import Format, Prompt
from concept_select.task import Row, Rows, Task, stratified, text_key
from concept_select.work import Work

_PROBES = 16
NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d[\d,]*(?:\.\d+)?|\.\d+)")


class Job(NamedTuple):
    demonstrations: Rows
    row: Row


class Fitted(NamedTuple):
    requests: list[Request]  # one for each choice
    cut: bool  # whether a text was shortened
    dropped: int  # demonstrations left out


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


class Fitter:
    """The policy for long prompts. A text keeps its first quarter-window of tokens. If the longest
    choice still does not fit, the earliest demonstrations go, for every choice alike.
    """

    def __init__(self, lm: Reader, form: Format) -> None:
        self.lm, self.form, self.limit = lm, form, max(1, lm.window // 4)
        self._clipped: dict[str, str] = {}
        self._lengths: dict[Row, int] = {}
        self._heads: dict[Rows, tuple[Prompt, bool]] = {}

    def clip(self, text: str) -> str:
        if 4 * len(text) <= self.limit:
            return text
        if text not in self._clipped:
            kept = text[: 32 * self.limit]  # no need to tokenise what could never fit
            if self.lm.count(kept) > self.limit:
                kept = kept[: bisect_right(range(1, len(kept)), self.limit, key=lambda n: self.lm.count(text[:n]))]
            self._clipped[text] = kept
        return self._clipped[text]

    def shorten(self, row: Row) -> Row:
        return row._replace(text=self.clip(row.text), label=self.clip(row.label))

    def length(self, row: Row) -> int:
        """A demonstration's tokens."""
        if row not in self._lengths:
            context, target = self.form.parts(*self.shorten(row)[1:])
            self._lengths[row] = self.lm.count(self.form.separator + context) + self.lm.count(target)
        return self._lengths[row]

    def fit(self, job: Job, choices: Sequence[str], reserve: int = 0) -> Fitted:
        if job.demonstrations not in self._heads:
            shown = tuple(map(self.shorten, job.demonstrations))
            self._heads[job.demonstrations] = self.form.head(shown), shown != job.demonstrations
        head, cut = self._heads[job.demonstrations]
        text = self.clip(job.row.text)
        parts = [self.form.parts(text, self.clip(choice), job.row.options) for choice in choices]
        needs: dict[str, int] = {}
        for context, target in parts:
            needs[context] = max(needs.get(context, reserve), self.lm.count(target))
        for dropped in range(len(head.shots) + 1):
            prompts = {context: head._replace(query=context, shots=head.shots[dropped:]) for context in needs}
            if all(self.lm.length(prompts[context]) + need <= self.lm.window for context, need in needs.items()):
                return Fitted(
                    [Request(prompts[context], target) for context, target in parts],
                    cut or text != job.row.text,
                    dropped,
                )
        raise InputError(
            f"The instruction and one row exceed the {self.lm.window} tokens that {self.lm.name} reads. "
            "Shorten the instruction or the options."
        )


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
    answers = sorted({answer for row in task.pool for answer in task.choices(row)}, key=len)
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


def row_cost(fitter: Fitter, row: Row, choices: Sequence[str]) -> int:
    """About how many tokens it takes to score these choices after a prompt."""
    lm, form = fitter.lm, fitter.form
    parts = [form.parts(fitter.clip(row.text), fitter.clip(choice), row.options) for choice in choices]
    # Rows share the template's first words, and in the channel direction their whole context.
    own = parts[0][0].removeprefix(form.context.partition("{")[0].rstrip(" ")) if form.direction == "direct" else ""
    return max(1, lm.count(own) + sum(lm.count(target) - 1 for _, target in parts))


def affordable(
    lm: Reader,
    task: Task,
    form: Format,
    rows: Rows,
    tokens: float,
    *,
    every_choice: bool = True,
    seed: object = 0,
    least: int = 8,
) -> Rows:
    """As many rows as about this many tokens will score, with the labels' shares."""
    fitter, taken = Fitter(lm, form), list[Row]()
    for row in stratified(rows, seed, by_label=task.kind == "labels", cover=False):
        if tokens <= 0 and len(taken) >= least:
            break
        taken.append(row)
        tokens -= row_cost(fitter, row, task.choices(row) if every_choice else [row.label])
    return tuple(taken)


def match(reply: str, choices: Sequence[str]) -> str | None:
    """The choice that the reply's first line is, apart from case and the punctuation around it."""
    line = reply.partition("\n")[0]
    for marks in ("", ".", " .,!?:;*`'\""):
        found = [choice for choice in choices if text_key(choice).strip(marks) == text_key(line).strip(marks)]
        if len(found) == 1:
            return found[0]
    return None


def final_number(answer: str) -> str | None:
    """For an answer that is a number, or ends in `#### number`."""
    final = answer.rpartition("####")[2].strip()
    return final if NUMBER.fullmatch(final) else None


def is_right(task: Task, row: Row, prediction: str | None) -> bool:
    """Free text is right by exact match, or by its last number where the answer has a final one."""
    if prediction is None or task.kind != "text":
        return prediction == row.label
    if final := final_number(row.label):
        marked = prediction.partition("####")[2].partition("\n")[0]
        numbers = NUMBER.findall(marked or prediction)
        return bool(numbers) and Decimal(numbers[-1].replace(",", "")) == Decimal(final.replace(",", ""))
    return text_key(prediction).rstrip(".") == text_key(row.label).rstrip(".")
