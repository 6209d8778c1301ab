"""`load_task`: find the source, read its rows, give them roles and formats."""

import os
import re
import statistics
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from concept_select.data import files, hub, roles, rows, table
from concept_select.data.catalog import CATALOG, Entry
from concept_select.data.table import Layout, Table
from concept_select.errors import InputError
from concept_select.prompts import DEFAULT_FORMAT, paper_format, templates
from concept_select.task import ROLES, Kind, Row, Task

DEMO = Path(__file__).with_name("demo.csv")


def load_task(
    source: Any,
    *,
    direction: str | None = None,
    format: str = DEFAULT_FORMAT,
    instruction: str = "",
    name: str | None = None,
    **layout: Any,
) -> Task:
    """A built-in name, a file, a folder, a Hub id, a Dataset, a DataFrame or a list of rows, as a Task.

    `direction` is "direct", "channel" or "auto". `format` is "auto", "paper", a template's name or a template.
    The other keywords say how to read the rows: see `Layout`.
    """
    if direction not in (None, "direct", "channel", "auto"):
        raise InputError(f"Unknown direction {direction!r}. Use direct, channel or auto.")
    reading = Layout(**layout)
    entry = CATALOG.get(source) if isinstance(source, str) else None
    if entry:
        found = _built_in(source, entry)
        reading = replace(
            reading, text_column=reading.text_column or entry.text, label_column=reading.label_column or entry.label
        )
        if reading.label_column == entry.label:
            reading = replace(reading, labels=reading.labels or entry.labels.split(), free_text=not entry.labels)
    else:
        found = _tables(source, reading)
    splits = [rows.extract(found[0], reading)]
    if found[1] is not None:
        splits.append(
            rows.extract(found[1], reading, splits[0].columns if found[1].columns == found[0].columns else None)
        )
    kind, labels, labelled = rows.settle_labels(splits, reading)
    if entry and entry.joined and reading.text_column == entry.text:
        labelled = [[_joined(row, split, entry) for row in each] for each, split in zip(labelled, splits, strict=True)]
    if kind != "labels" and direction == "auto":
        direction = "direct"
    paper = paper_format(entry.direction, entry.lead) if entry else None
    if format == "paper":
        directions = (
            ["direct", "channel"] if direction == "auto" else [direction or (entry.direction if entry else "direct")]
        )
        formats = tuple(paper_format(each, entry.lead if entry else "") for each in directions)
    else:
        formats = templates(format, direction, kind, labels, instruction)
    if format == "paper" and instruction:
        raise InputError("The paper format has no instruction. Drop the instruction, or choose another format.")
    if kind == "text" and formats[0].direction == "channel":
        raise InputError("Free-text answers are generated, which needs the direct direction. Drop --direction channel.")
    assigned, counts = roles.assign(labelled[0], labelled[1] if len(labelled) > 1 else None, by_label=kind == "labels")
    summary = (
        _summary(splits, labelled, kind, labels)
        | counts
        | {"roles": {role: len(getattr(assigned, role)) for role in ROLES}}
    )
    return Task(name or _name(source), kind, labels, formats, paper, *assigned, summary=summary)


def load_examples(path: str, task: Task) -> list[dict[str, Any]]:
    """A few examples from a file, in its order. The task's own column names are tried first."""
    found = _tables(path, Layout())[0]
    named = {*task.summary["text_columns"], task.summary["label_column"]} <= set(found.columns)
    layout = Layout(task.summary["text_columns"], task.summary["label_column"]) if named else Layout()
    split = rows.extract(found, layout)
    for reason, places in split.left_out.items():
        raise InputError(f"{path}, {found.unit} {places[0]}: {reason}. Fix or remove it.")
    examples = rows.resolve_answers(split, split) if task.kind == "choice" else split.rows
    return [{"text": row.text, "label": row.label, "options": row.options} for row in examples]


def _built_in(name: str, entry: Entry) -> tuple[Table, Table | None]:
    folder = os.environ.get("CONCEPT_SELECT_DATA")
    if folder and (Path(folder) / name).is_dir():
        return files.read_folder(Path(folder) / name, Layout())
    return hub.built_in(name, entry)


def _tables(source: Any, layout: Layout) -> tuple[Table, Table | None]:
    if isinstance(source, str | Path):
        path = Path(source).expanduser()
        if path.exists() and source != "":
            return files.read_folder(path, layout) if path.is_dir() else (files.read_file(path, layout), None)
        if source == "demo":
            return files.read_file(DEMO, layout), None
        if (
            isinstance(source, str)
            and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source)
            and path.suffix.lower() not in files.SUFFIXES
        ):
            return hub.by_id(source, layout)
        raise InputError(
            f"No file, folder or data set is named {str(source)!r}. Give a path, a Hub id (owner/name), or one of: "
            f"{', '.join(CATALOG)}, demo."
        )
    if hasattr(source, "features"):
        return table.from_dataset("the Dataset", source), None
    if hasattr(source, "iloc"):
        cells = source.astype(object).where(source.notna(), None).to_numpy().tolist()
        return Table("the DataFrame", [str(column) for column in source.columns], cells, range(1, len(cells) + 1)), None
    if isinstance(source, Mapping):
        if all(hasattr(split, "features") for split in source.values()):
            return hub.from_splits("the DatasetDict", source, layout)
        if layout.train_split in source:
            test = source.get(layout.test_split or "test")
            return _tables(source[layout.train_split], layout)[0], None if test is None else _tables(test, layout)[0]
        return table.from_columns("the columns", source), None
    if isinstance(source, Iterable):
        return table.from_records("the list", source), None
    raise InputError(
        f"Cannot read rows from a {type(source).__name__}. "
        "Give a name, a path, a Dataset, a DataFrame or a list of rows."
    )


def _name(source: Any) -> str:
    if not isinstance(source, str | Path):
        return "rows"
    path = Path(source)
    return (
        source
        if isinstance(source, str) and source in CATALOG
        else path.resolve().name
        if path.is_dir()
        else path.stem
        if path.is_file()
        else path.name
    )


def _joined(row: Row, split: rows.Split, entry: Entry) -> Row:
    return row._replace(text=entry.joined.format(*(split.table.cells[row.id][at] for at in split.columns.texts)))


def _summary(
    splits: list[rows.Split], labelled: list[list[Row]], kind: Kind, labels: tuple[str, ...]
) -> dict[str, Any]:
    train, counts = splits[0], Counter(row.label for row in labelled[0])
    lengths = [len(row.text) for row in labelled[0]]

    spelt: dict[str, list[str]] = {}
    for label in labels:
        folded = unicodedata.normalize("NFKC", label).casefold()
        spelt.setdefault(re.sub(r"[\s_]|[.!,;:]+$", "", folded), []).append(label)

    def title(at: int) -> str:
        return train.table.columns[at] or str(at + 1)

    def entry(split: rows.Split, reason: str, places: list[int]) -> dict[str, Any]:
        return {
            "file": Path(split.table.source).name,
            "reason": reason,
            "count": len(places),
            "unit": split.table.unit,
            "places": places[:100],
        }

    return {
        "rows": len(labelled[0]),
        "labels": {label: counts[label] for label in labels},
        "kind": kind,
        "test_rows": sum(map(len, labelled[1:])),
        "unseen_test_labels": sorted({row.label for each in labelled[1:] for row in each} - set(labels))
        if labels
        else [],
        "text_columns": [title(at) for at in train.columns.texts],
        "label_column": title(train.columns.label),
        "characters": {"shortest": min(lengths), "median": statistics.median_low(lengths), "longest": max(lengths)},
        "labels_are_codes": bool(labels)
        and all(re.fullmatch(r"(?i)(label|class|[a-z]{0,2})[-_ ]?[-\d.]+|[a-z]", label) for label in labels),
        "lookalike_labels": [alike for alike in spelt.values() if len(alike) > 1],
        "left_out": [entry(split, reason, places) for split in splits for reason, places in split.left_out.items()],
        "kept_with_doubt": [
            entry(split, "text in an unnamed column", split.strays) for split in splits if split.strays
        ],
    }
