"""What scoring and evaluating return."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

lazy import pandas

from concept_select import storage
from concept_select.picks import describe_gain, judgement
from concept_select.prompts import Format
from concept_select.task import Row
from concept_select.terminal import inert


class Ranked(NamedTuple):
    row: Row
    score: float


@dataclass(frozen=True)
class Ranking:
    """Pool rows, best first."""

    entries: tuple[Ranked, ...]
    method: str  # "concept", "paper (raw)" or "paper (calibrated)"

    def __len__(self) -> int:
        return len(self.entries)

    def __iter__(self) -> Iterator[Ranked]:
        return iter(self.entries)

    def __getitem__(self, index: int) -> Ranked:
        return self.entries[index]

    def top(self, k: int) -> tuple[Row, ...]:
        return tuple(entry.row for entry in self.entries[:k])


@dataclass(frozen=True)
class Evaluation:
    task: str
    format: Format
    settings: dict[str, Any]
    results: list[dict[str, Any]]  # one for each model, method and seed
    summary: list[dict[str, Any]]  # one for each model and method, with the paired gains over uniform
    majority: dict[str, Any] | None  # always answering the commonest training label
    predictions: list[dict[str, Any]]  # one for each result and row
    notes: list[str]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __repr__(self) -> str:
        table = self.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = [
            "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in table
        ]
        return inert("\n".join([*lines, *self.verdicts, *self.notes]))

    def table(self) -> list[list[str]]:
        """The summary as text, in per cent, under a header."""

        def level(value: float | None) -> str:
            return "" if value is None else f"{100 * value:.1f}"

        def gain(value: list[float] | None) -> str:
            return "{:+.1f} [{:+.1f}, {:+.1f}]".format(*(100 * each for each in value)) if value else ""

        rows = [
            [
                e["model"],
                e["method"],
                level(e["accuracy"]),
                gain(e["gains"].get("accuracy")),
                level(e["macro_f1"]),
                gain(e["gains"].get("macro_f1")),
            ]
            for e in self.summary
        ]
        if self.majority:
            rows.append(["", "majority", level(self.majority["accuracy"]), "", level(self.majority["macro_f1"]), ""])
        return [["model", "method", "accuracy", "vs uniform [95%]", "macro-F1", "vs uniform [95%]"], *rows]

    @property
    def verdicts(self) -> list[str]:
        """For each model, one sentence on whether the picks help."""
        return [
            f"{judgement(list(e['gains'].values()), e['only_label'])} on {e['n']} test rows, read by {e['model']}: "
            f"{' and '.join(describe_gain(*gain) for gain in e['gains'].items())}."
            for e in self.summary
            if e["method"] == "picked" and e["gains"]
        ]

    def to_json(self, *, predictions: bool = False) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if predictions or key != "predictions"} | {
            "format": asdict(self.format)
        }

    def to_pandas(self) -> pandas.DataFrame:
        return pandas.DataFrame(self.results)

    def write_predictions(self, path: str | Path) -> None:
        """CSV for a spreadsheet, where text that looks like a formula gets a leading quote; or exact JSON Lines."""
        if Path(path).suffix == ".jsonl":
            return storage.write_bytes(
                Path(path), "".join(json.dumps(each) + "\n" for each in self.predictions).encode()
            )
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(self.predictions[0])
        writer.writerows(map(_cell, each.values()) for each in self.predictions)
        return storage.write_bytes(Path(path), text.getvalue().encode("utf-8-sig"))

    def save(self, path: str | Path) -> None:
        storage.write_json(Path(path), "evaluation", self.to_json(predictions=True))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        content = storage.read_json(Path(path), "evaluation")
        return cls(format=Format(**content.pop("format")), **content)

    def _repr_html_(self) -> str:
        header, *rows = self.table()
        return str(pandas.DataFrame(rows, columns=header).to_html(index=False))


def _cell(value: object) -> object:
    if isinstance(value, str):
        return "'" + value if value.lstrip().startswith(("=", "+", "-", "@")) else value
    return json.dumps(value) if isinstance(value, list) else value


@dataclass(frozen=True)
class Token:
    text: str
    probability: float
    alternatives: list[tuple[str, float]]  # the five likeliest tokens at its place

    @property
    def band(self) -> int:
        """0 for a surprising token, 1 for a plausible one and 2 for an expected one."""
        return (self.probability >= 0.01) + (self.probability >= 0.1)


@dataclass(frozen=True)
class Explanation:
    text: str
    labels: tuple[str, ...]
    probabilities: dict[str, list[float]]  # for each way of prompting, over the labels
    tokens: list[Token]

    def table(self, most: int = 8) -> list[list[str]]:
        """Under a header, and for the labels that are likeliest under any prompt."""
        peaks = [max(column) for column in zip(*self.probabilities.values(), strict=True)]
        shown = sorted(sorted(range(len(peaks)), key=lambda at: -peaks[at])[:most])
        rows = [[name, *(f"{shares[at]:.1%}" for at in shown)] for name, shares in self.probabilities.items()]
        return [["prompt", *(self.labels[at][:30] for at in shown)], *rows]
