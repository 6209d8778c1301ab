"""Fit prompts to a model's window, and rows to a budget of tokens."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from concept_select.errors import InputError
from concept_select.lm.protocol import Reader, Request
from concept_select.prompts import Format, Prompt
from concept_select.task import Row, Rows, Task, stratified


class Job(NamedTuple):
    demonstrations: Rows
    row: Row


class Fitted(NamedTuple):
    requests: list[Request]  # one for each choice
    cut: bool  # whether a text was shortened
    dropped: int  # demonstrations left out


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
