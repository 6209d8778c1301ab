"""Groups of options that several commands share. Their defaults are the library's."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from concept_select.errors import InputError
from concept_select.evaluator import METHODS, TEST_SIZE
from concept_select.learner import Settings
from concept_select.lm.loading import DEFAULT_MODEL, Named
from concept_select.prompts import DEFAULT_FORMAT, TEMPLATES
from concept_select.run import Run
from concept_select.selection.methods import DEFAULT, FIXED
from concept_select.selection.selection import BUDGET, POOL
from concept_select.task import K, Task
lazy from concept_select.data.loading import load_task

RunOption = Annotated[
    Path | None, Option("--run", help="The run folder. By default `learn` makes one, and the rest take the latest.")
]
TaskOption = Annotated[str | None, Option("--task", help="Which task, if several were learned.")]
Json = Annotated[bool, Option("--json", help="Print JSON, alone on standard output.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
Direction = Annotated[str | None, Option(help="Checked against the run's, which `learn` fixed.")]


@dataclass(frozen=True)
class Data:
    dataset: Annotated[list[str], Option(help="A built-in name, a file, a folder or a Hub id. Repeatable.")]
    text_column: Annotated[list[str] | None, Option(help="A name, or a position from 1. Repeatable.")] = None
    label_column: Annotated[str | None, Option(help="A name, or a position from 1.")] = None
    option_column: Annotated[
        list[str] | None, Option(help="For multiple choice: a column of lists, or one for each option.")
    ] = None
    header: Annotated[bool, Option(" /--no-header", show_default=False, help="The first row is data.")] = True
    delimiter: Annotated[str | None, Option(help="One character, or 'tab'.")] = None
    encoding: Annotated[str | None, Option(help="For files that are not Unicode or Windows-1252.")] = None
    labels: Annotated[str | None, Option(help="Words for ids: 'bad,good', or '0=bad,1=good'.")] = None
    free_text: Annotated[bool, Option("--free-text", help="The label column holds answers to generate.")] = False
    config: Annotated[
        str | None, Option("--config", "--sheet", help="A Hub data set's config, or a workbook's sheet.")
    ] = None
    train_split: Annotated[str | None, Option(help="If it is not called train.")] = None
    test_split: Annotated[str | None, Option(help="If it is not called test, validation or dev.")] = None
    direction: Annotated[str | None, Option(help="direct (text, then label), channel (label, then text) or auto.")] = (
        None
    )
    format: Annotated[
        str, Option(help=f"auto, paper, {', '.join(TEMPLATES)}, or a template with {{text}} and {{label}}.")
    ] = DEFAULT_FORMAT
    instruction: Annotated[str, Option(help="Stands once at the top. {labels} lists the labels.")] = ""

    def load(self) -> list[Task]:
        given = {name: value for name, value in asdict(self).items() if value is not None and name != "dataset"}
        return [load_task(source, **given) for source in self.dataset]


@dataclass(frozen=True)
class Loading:
    chat: Annotated[bool, Option(" /--no-chat", show_default=False, help="Ignore the model's chat template.")] = True
    trust_remote_code: Annotated[bool, Option("--trust-remote-code", help="Run code from the model's repository.")] = (
        False
    )

    def run_model(self, run: Run) -> Named:
        return self.named(run.model.name, run.model)

    def named(self, name: str, learned: Named | None = None) -> Named:
        """A folder is remembered by its full path. The run's own model keeps the run's choice of chat."""
        name = str(Path(name).resolve()) if name and Path(name).is_dir() else name
        return Named(
            name, self.chat and (learned is None or learned.name != name or learned.chat), self.trust_remote_code
        )


@dataclass(frozen=True)
class Learning:
    model: Annotated[str | None, Option(help=f"A causal model: a Hub id or a folder. By default {DEFAULT_MODEL}.")] = (
        None
    )
    concept: Annotated[Path | None, Option(help="Use this stored concept and its model, and learn nothing.")] = None
    steps: Annotated[int | None, Option(help="Exactly this many steps, in place of the budget.")] = None
    tokens: Annotated[int, Option(help="Tokens in the concept.")] = Settings.tokens
    learn_budget: Annotated[int, Option(help="Tokens to learn from, for each task.")] = Settings.budget
    batch_size: Annotated[int | None, Option(help="Rows in a step.")] = None
    rate: Annotated[float, Option(help="The learning rate.")] = Settings.rate

    def settings(self, seed: int) -> Settings:
        return Settings(self.steps, self.learn_budget, self.tokens, self.batch_size, self.rate, seed=seed)

    def check(self, data: Data, loading: Loading) -> None:
        shaped = (data.format, data.direction, data.instruction) != (DEFAULT_FORMAT, None, "")
        if self.concept and (shaped or not loading.chat or self.settings(0) != Settings()):
            raise InputError(
                "A stored concept keeps the format and settings that it was learned with. "
                "Drop the options that set them, or drop --concept."
            )


@dataclass(frozen=True)
class Picking:
    k: Annotated[int, Option(help="How many demonstrations.")] = K
    method: Annotated[str, Option(help=f"{', '.join(FIXED)}.")] = DEFAULT
    pool: Annotated[int, Option(help="How many candidate rows.")] = POOL
    budget: Annotated[int, Option(help="Tokens to spend on the search.")] = BUDGET
    verify_with: Annotated[str | None, Option(help="Try sets on this model, or on openai:NAME.")] = None
    pin: Annotated[list[str] | None, Option(help="A row's id, or a file of examples, to include. Repeatable.")] = None
    exclude: Annotated[list[str] | None, Option(help="A row's id, or a file of examples, to keep out. Repeatable.")] = (
        None
    )
    max_tokens: Annotated[int | None, Option(help="The most tokens in the instruction and demonstrations.")] = None
    measure: Annotated[str | None, Option(help="A scikit-learn scorer's name, such as balanced_accuracy.")] = None


@dataclass(frozen=True)
class Evaluating:
    models: Annotated[str | None, Option(help="Readers, separated by commas. By default the run's model.")] = None
    methods: Annotated[
        str | None, Option(help=f"Some of {', '.join(METHODS)}. By default picked, uniform, zero-shot and prefix.")
    ] = None
    test_size: Annotated[int, Option(help="The most test rows for each seed.")] = TEST_SIZE
    seeds: Annotated[int, Option(help="How many seeds, each with its own pool and test rows.")] = 1
    calibrate: Annotated[
        bool, Option("--calibrate", help="Remove each prompt's lean towards a label, for every method.")
    ] = False
    examples: Annotated[list[str] | None, Option(help="The examples that you use today: a file, or row ids.")] = None
    predictions: Annotated[Path | None, Option(help="Write every prediction to this .csv or .jsonl file.")] = None
    show_prompt: Annotated[bool, Option("--show-prompt", help="Print one rendered prompt.")] = False


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Offer each field of a command's dataclass parameters as an option of its own."""
    own = inspect.signature(command).parameters
    groups = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}  # type: ignore[arg-type]
    flat = [
        each.replace(kind=each.KEYWORD_ONLY)
        for name, parameter in own.items()
        for each in fields.get(name, {name: parameter}).values()
    ]

    @wraps(command)
    def call(**values: Any) -> None:
        built = {name: group(**{field: values.pop(field) for field in fields[name]}) for name, group in groups.items()}  # type: ignore[operator]
        command(**built, **values)

    call.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    call.__annotations__ = {each.name: each.annotation for each in flat}
    return call
