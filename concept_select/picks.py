"""A chosen set of demonstrations, with the format that they were chosen for."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from concept_select import storage
from concept_select.concepts import Concept
from concept_select.errors import InputError
from concept_select.prompts import Format, Prompt
from concept_select.task import Row, Rows


class Demonstration(NamedTuple):
    row: int
    text: str
    label: str
    score: float | None = None
    options: tuple[str, ...] = ()


@dataclass(frozen=True)
class Picks:
    demonstrations: tuple[Demonstration, ...]  # in prompt order
    format: Format
    task: str
    labels: tuple[str, ...]
    method: str
    model: str
    audit: dict[str, Any] | None = None  # against random sets, on rows that chose nothing
    notes: tuple[str, ...] = ()
    cost: dict[str, int] = field(default_factory=dict)  # labels and tokens that choosing used
    settings: dict[str, Any] = field(default_factory=dict)
    concept: Concept | None = field(default=None, compare=False, repr=False)  # not saved with the picks

    def __len__(self) -> int:
        return len(self.demonstrations)

    def __iter__(self) -> Iterator[Demonstration]:
        return iter(self.demonstrations)

    @property
    def rows(self) -> Rows:
        return tuple(Row(each.row, each.text, each.label, each.options) for each in self)

    def prompt(self, text: str, options: Sequence[str] = ()) -> str:
        """The instruction, the demonstrations and `text`, ending where the model writes the label."""
        return self._before(text, options).text()

    def messages(self, text: str, options: Sequence[str] = ()) -> list[dict[str, str]]:
        """The same as chat turns."""
        return self._before(text, options).messages()

    def require_usable(self, tool: str) -> None:
        self.format.require_direct(tool)
        if not self.demonstrations:
            raise InputError(f"These picks are empty, so {tool} would get no demonstration. Pick with k of 1 or more.")

    def _before(self, text: str, options: Sequence[str]) -> Prompt:
        self.format.require_direct("A prompt to paste")
        return self.format.head(self.rows)._replace(query=self.format.parts(text, "", options)[0])

    @property
    def verdict(self) -> str:
        """One sentence on whether the picks help."""
        if self.audit is None:
            return "These picks were not compared with random sets."
        audit = self.audit
        gains = {name: gain for name, gain in audit["gains"].items() if gain}
        listed = " and ".join(describe_gain(name, gain) for name, gain in gains.items())
        outcome = judgement(list(gains.values()), audit["only_label"])
        return f"{outcome} on {audit['n']} audit rows, read by {audit['model']}: {listed}."

    def to_json(self) -> dict[str, Any]:
        content = asdict(replace(self, concept=None)) | {"demonstrations": [each._asdict() for each in self]}
        return {key: value for key, value in content.items() if key != "concept"}

    def save(self, path: str | Path) -> None:
        storage.write_json(Path(path), "picks", self.to_json())

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = storage.read_json(Path(path), "picks")
        shown = tuple(Demonstration(**each | {"options": tuple(each["options"])}) for each in content["demonstrations"])
        content |= {"labels": tuple(content["labels"]), "notes": tuple(content["notes"])}
        content |= {"demonstrations": shown, "format": Format(**content["format"])}
        return cls(**content)

    def _repr_markdown_(self) -> str:
        lines = [f"{each.row}\t{each.label}\t{' '.join(each.text.split())}" for each in self]
        return "".join(f"    {line}\n" for line in "\n".join([*lines, "", self.verdict, *self.notes]).splitlines())


def describe_gain(measure: str, gain: Sequence[float]) -> str:
    value, low, high = (100 * each for each in gain)
    return f"{value:+.1f} points of {measure.replace('macro_f1', 'macro-F1')} (95% interval {low:+.1f} to {high:+.1f})"


def judgement(gains: Sequence[Sequence[float]], only_label: str | None) -> str:
    """What (difference, low, high) against random sets amount to."""
    better, worse = any(low > 0 for _, low, _ in gains), any(high < 0 for _, _, high in gains)
    if only_label is not None:
        return f"The picks make the model answer {only_label!r} every time, so they do not help. Against random sets"
    if better:
        return (
            "The picks beat random sets on one measure and lose on the other" if worse else "The picks beat random sets"
        )
    return "The picks lose to random sets" if worse else "The picks show no clear gain over random sets"
