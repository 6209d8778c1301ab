"""Learn θ: new token embeddings that, read before an example, make its target likely on a frozen model.

θ = argmin  -log P(target | θ, context)  per target token, over the fit rows
"""

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import count, cycle, islice
from typing import Any, Literal

lazy import safetensors.torch
lazy import torch
lazy from torch.optim.adamw import adamw

from concept_select.concepts import Concept
from concept_select.errors import InputError, require_positive
from concept_select.fitting import Fitter, Job, affordable
from concept_select.lm.loading import DEFAULT_MODEL, Model, load_local
from concept_select.prompts import Format
from concept_select.storage import fingerprint
from concept_select.task import Row, Task, stratified
from concept_select.work import Work
lazy from concept_select import formatting
lazy from concept_select.lm import distributed
lazy from concept_select.lm.local import LocalModel
lazy from concept_select.lm.packing import Scored
lazy from concept_select.reading import read

_CHECKS = 8  # of the held-back loss, in a whole run
_PATIENCE = 3  # checks without a new best, before stopping
_CHECK_TOKENS, _REPORT_TOKENS = 1_500, 8_000
_EPOCHS = 20
_SAVE_SECONDS = 5


@dataclass(frozen=True)
class Settings:
    steps: int | None = None  # exactly this many, in place of the budget and the stopping rule
    budget: int = 40_000  # tokens for each task
    tokens: int = 10  # in a concept
    batch_size: int | None = None  # 16 with `steps`; otherwise as few as 4 a task: more steps learn more per token
    rate: float = 1e-2
    start: Literal["words", "vocabulary"] | None = None  # by default words, and the published start in the paper format
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(
            steps=self.steps, budget=self.budget, tokens=self.tokens, batch_size=self.batch_size, rate=self.rate
        )


@dataclass
class _History:
    losses: list[float] = field(default_factory=list)  # by step
    checks: list[tuple[int, float]] = field(default_factory=list)  # (step, held-back loss)

    def since_best(self) -> int:
        return len(self.checks) - 1 - min(range(len(self.checks)), key=lambda index: self.checks[index][1])


def learn(
    task: Task | Sequence[Task], *, model: Model = DEFAULT_MODEL, work: Work | None = None, **settings: Any
) -> Concept:
    """Learn a concept for one task, or for several together. The other keywords are those of `Settings`."""
    tasks = [task] if isinstance(task, Task) else list(task)
    options, work = Settings(**settings), work or Work()
    if not tasks or len({each.name for each in tasks}) < len(tasks):
        raise InputError("Give one or more tasks, with different names. Rename a file, or pass name= to load_task.")
    for each in tasks:
        if not each.fit:
            raise InputError(
                f"{each.name} has no training row left once test rows and conflicting duplicates are set aside. "
                "Add rows."
            )
    lm = load_local(model)
    if options.tokens > lm.window // 4:
        raise InputError(f"A concept on {lm.name} has at most {lm.window // 4} tokens, not {options.tokens}.")
    trials = {each.name: formatting.compare(lm, each, work) for each in tasks}
    formats = {each.name: formatting.best(each, trials[each.name]) for each in tasks}
    theta, history, size = _train(_Examples(lm.for_learning(), tasks, formats, options), options, work)
    held_back = {
        each.name: _report(lm.with_prefix(rows), each, formats[each.name], work)
        for each, rows in zip(tasks, theta, strict=True)
    }
    about = {
        "settings": asdict(options),
        "precision": lm.learning,
        "steps": len(history.losses),
        "held_back": held_back,
        "formats": trials,
    }
    about |= {"start_token": bool(lm.encoder.start), "chat": lm.chat}
    about["labels"] = {
        each.name: min(len(each.fit), len(history.losses) * size // len(tasks)) + len(each.held_back) for each in tasks
    }
    return Concept(
        theta.cpu().numpy(), formats, lm.name, lm.fingerprint, json.loads(json.dumps(about | asdict(history)))
    )


class _Examples:
    """Rows as sequences that begin with their own task's concept tokens."""

    def __init__(self, lm: LocalModel, tasks: list[Task], formats: dict[str, Format], options: Settings) -> None:
        self.lm, self.tasks, self.formats, self.options = lm, tasks, formats, options
        size = options.tokens
        self.readers = [
            lm.with_prefix(lm.embeddings.new_zeros(size, 1), first=index * size) for index in range(len(tasks))
        ]
        self.fitters = [Fitter(reader, formats[task.name]) for reader, task in zip(self.readers, tasks, strict=True)]

    def encode(self, index: int, row: Row) -> Scored:
        return self.readers[index].encode(self.fitters[index].fit(Job((), row), [row.label]).requests)[0]

    def stream(self) -> Iterator[tuple[int, Row]]:
        """The tasks take turns, and each goes through its rows again and again."""

        def rows(task: Task) -> Iterator[Row]:
            for epoch in count():
                yield from stratified(task.fit, (self.options.seed, epoch), by_label=task.kind == "labels")

        for index, source in cycle(enumerate(map(rows, self.tasks))):
            yield index, next(source)

    def held_back(self) -> list[Scored]:
        return [
            self.encode(index, row)
            for index, task in enumerate(self.tasks)
            for row in affordable(
                self.lm, task, self.formats[task.name], task.held_back, _CHECK_TOKENS, every_choice=False
            )
        ]

    def start(self) -> torch.Tensor:
        """[tasks * tokens, width]: the first vocabulary rows as published, or the words of a description."""
        ids: list[int] = []
        for task in self.tasks:
            form, size = self.formats[task.name], self.options.tokens
            if (self.options.start or ("vocabulary" if form.name == "paper" else "words")) == "vocabulary":
                ids += (index % len(self.lm.embeddings) for index in range(len(ids), len(ids) + size))
            else:
                text = (
                    f" Classify as {' or '.join(task.labels)}." if task.labels else " Answer each question correctly."
                )
                ids += islice(cycle(self.lm.encoder.piece(text, False)), size)
        return self.lm.embeddings[ids].float()


def _plan(examples: _Examples, options: Settings) -> tuple[int, int, int]:
    """Steps, rows in a step, and about how many tokens a step runs."""
    tasks = examples.tasks
    sample = [examples.encode(*pair) for pair in islice(examples.stream(), 64)]
    per_row = examples.lm.cost(sample) / len(sample)
    rows = min(options.budget * len(tasks) / per_row, _EPOCHS * sum(len(task.fit) for task in tasks))
    each = max(4, min(16, round(rows / len(tasks) / 400)))  # a task's rows in a step share its concept's tokens
    size = options.batch_size or (16 if options.steps else each * len(tasks))
    return options.steps or math.ceil(rows / size), size, round(size * per_row)


def _train(examples: _Examples, options: Settings, work: Work) -> tuple[torch.Tensor, _History, int]:
    lm = examples.lm
    steps, size, step_tokens = _plan(examples, options)
    theta, history = examples.start(), _History()
    held_back = [] if options.steps else examples.held_back()
    state = {"theta": theta, "best": theta.clone(), "mean": torch.zeros_like(theta), "square": torch.zeros_like(theta)}
    rows_used = [task.fingerprint for task in examples.tasks]
    key = fingerprint("learn", lm.fingerprint, lm.learning, lm.chat, rows_used, examples.formats, options)
    if kept := distributed.from_main(work.recall(key)):
        header, _, tensors = kept.partition(b"\n")
        history = _History(**json.loads(header))
        for name, tensor in safetensors.torch.load(tensors).items():
            state[name].copy_(tensor)
    rows = islice(examples.stream(), len(history.losses) * size, None)
    saved = time.monotonic()
    with work.stage(f"Learning on {lm.name}", (steps - len(history.losses)) * step_tokens):
        for step in range(len(history.losses) + 1, steps + 1):
            if history.checks and history.since_best() >= _PATIENCE:
                break
            loss, gradient = lm.gradient([examples.encode(*pair) for pair in islice(rows, size)], theta)
            if not math.isfinite(loss):
                raise InputError(f"The loss is {loss} at step {step}. Lower the rate.")
            _adam(state, gradient / gradient.norm().clamp_min(1), step, options.rate * (1 - (step - 1) / steps))
            history.losses.append(loss)
            if held_back and (step == steps or step % max(10, steps // _CHECKS) == 0):
                total = sum(lm.run(held_back, theta, precision=lm.learning, work=Work()))
                history.checks.append((step, -total / sum(sequence.targets for sequence in held_back)))
                if history.since_best() == 0:
                    state["best"].copy_(theta)
            recent = history.losses[-10:]
            work.advance(step_tokens, f"step {step} of {steps}, loss {sum(recent) / len(recent):.3f}")
            if work.journal and time.monotonic() - saved > _SAVE_SECONDS:
                _keep(work, key, history, state)
                saved = time.monotonic()
    _keep(work, key, history, state)
    return state["best" if held_back else "theta"].view(len(examples.tasks), options.tokens, -1), history, size


def _adam(state: dict[str, torch.Tensor], gradient: torch.Tensor, step: int, rate: float) -> None:
    """AdamW with no weight decay, as a function, so that its whole state is these tensors."""
    adamw(
        [state["theta"]], [gradient], [state["mean"]], [state["square"]], [], [torch.tensor(step - 1.0)],
        amsgrad=False, beta1=0.9, beta2=0.999, lr=rate, weight_decay=0.0, eps=1e-8, maximize=False,
    )  # fmt: skip


def _keep(work: Work, key: str, history: _History, state: dict[str, torch.Tensor]) -> None:
    work.keep(key, json.dumps(asdict(history)).encode() + b"\n" + safetensors.torch.save(state))


def _report(prefixed: LocalModel, task: Task, form: Format, work: Work) -> dict[str, float] | None:
    """The concept's own accuracy as a prefix, in float32, beside the commonest label's."""
    rows = affordable(prefixed, task, form, task.held_back, _REPORT_TOKENS)
    if not rows or task.kind == "text":
        return None
    with work.stage(f"Checking the concept for {task.name}"):
        predictions = read(prefixed, task, form, [Job((), row) for row in rows], work=work).predictions
    right = sum(prediction == row.label for prediction, row in zip(predictions, rows, strict=True))
    return {
        "accuracy": right / len(rows),
        "commonest": sum(row.label == task.commonest for row in rows) / len(rows),
        "n": len(rows),
    }
