"""Cells as labelled rows, with an account of every row that was left out."""

import ast
import json
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from concept_select.data import columns
from concept_select.data.columns import cell_text
from concept_select.data.table import MAX_CHARACTERS, MAX_LABELS, Layout, Table
from concept_select.errors import InputError
from concept_select.task import Kind, Row

_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Split:
    table: Table
    columns: columns.Columns
    rows: list[Row]
    left_out: dict[str, list[int]]  # places, by reason
    strays: list[int]  # places of kept rows with text in an unnamed column

    def place(self, row: Row) -> str:
        return f"{self.table.source}, {self.table.unit} {self.table.places[row.id]}"


def extract(table: Table, layout: Layout, found: columns.Columns | None = None) -> Split:
    found = found or columns.find(table, layout)
    width, rows, left_out, strays = len(table.columns), [], defaultdict(list), []
    used = {*found.texts, found.label, *found.options}
    unnamed = [at for at, name in enumerate(table.columns) if not name and at > max(used)] if any(table.columns) else []
    title = table.columns[found.label]
    words = (
        dict(zip(map(str, range(MAX_LABELS + 1)), table.names.get(title, ()), strict=False)) | {"-1": ""}
        if title in table.names and not layout.labels
        else {}
    )
    for index, (place, given) in enumerate(zip(table.places, table.cells, strict=True)):
        cells = given if len(given) >= width else (*given, *[None] * (width - len(given)))
        text, label = _text(table, cells, found.texts), cell_text(cells[found.label]).strip()
        label = words.get(label, label)
        if len(text) + len(label) > MAX_CHARACTERS:
            raise InputError(
                f"{table.source}, {table.unit} {place}: over {MAX_CHARACTERS:,} characters, the limit for a row. "
                "Shorten it."
            )
        if len(cells) > width and any(cell_text(cell).strip() for cell in cells[width:]):
            reason = "more fields than the header (an unquoted delimiter?)"
        elif not text or text.isspace():
            reason = "no text"
        elif not label:
            reason = "no label"
        elif label == title and cell_text(cells[found.texts[0]]).strip() == table.columns[found.texts[0]]:
            reason = "the header again"
        elif isinstance(cell := cells[found.label], list | dict) and len(cell) != 1:
            reason = "not exactly one label"
        elif not (text.isascii() and label.isascii()) and _SURROGATE.search(text + label):
            reason = "half of a Unicode character"
        else:
            rows.append(Row(index, text, label, _options(cells, found.options) if found.options else ()))
            if unnamed and any(cell_text(cells[at]).strip() for at in unnamed):
                strays.append(place)
            continue
        left_out[reason].append(place)
    if not rows:
        raise InputError(
            f"No row of {table.source} is usable: {'; '.join(left_out)}. Check --text-column and --label-column."
        )
    return Split(table, found, rows, dict(left_out), strays)


def _text(table: Table, cells: Sequence[Any], positions: list[int]) -> str:
    if len(positions) == 1:
        return cell_text(cells[positions[0]])
    parts = [(table.columns[at], cell_text(cells[at])) for at in positions]
    return "\n".join(f"{name}: {text}" if name else text for name, text in parts if text.strip())


def _options(cells: Sequence[Any], positions: list[int]) -> tuple[str, ...]:
    values = [cells[at] for at in positions]
    if len(values) == 1:
        values = values[0]
        for parse in (json.loads, ast.literal_eval):  # a list, as JSON or pandas puts it in a cell
            try:
                values = parse(values) if isinstance(values, str) else values
            except ValueError, SyntaxError, RecursionError, MemoryError:
                continue
        if isinstance(values, dict):
            values = values.get("text", list(values.values()))
        if isinstance(values, str) or not hasattr(values, "__iter__"):
            return ()
    options = [cell_text(value).strip() for value in values]
    while options and not options[-1]:
        options.pop()
    return tuple(options)


def settle_labels(splits: list[Split], layout: Layout) -> tuple[Kind, tuple[str, ...], list[list[Row]]]:
    """What kind of task this is, its labels, and each split's rows with them. Only training rows decide."""
    train = splits[0]
    if train.columns.options:
        return "choice", (), [resolve_answers(split, train) for split in splits]
    counts = Counter(row.label for row in train.rows)
    spelling = {_label_key(label): label for label in sorted(counts, key=lambda label: (counts[label], label))}
    column = train.table.columns[train.columns.label] or str(train.columns.label + 1)
    where = f"Column {column!r} of {train.table.source}"
    scattered = len(spelling) > MAX_LABELS or (len(spelling) > 3 and len(spelling) > 0.8 * len(train.rows))
    if layout.free_text or (scattered and columns.heading(column) in columns.ANSWERS):
        return "text", (), [split.rows for split in splits]
    if (
        any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", label) for label in counts)
        and all(re.fullmatch(r"[-\d.,e]+", label) for label in counts)
        and not layout.labels
    ):
        raise InputError(
            f"{where} holds fractions, not labels. "
            "Bin them into classes, give words with --labels, or choose another --label-column."
        )
    if scattered:
        raise InputError(
            f"{where} has {len(spelling):,} different values in {len(train.rows):,} rows, like ids; "
            f"labels repeat, and the limit is {MAX_LABELS:,}. "
            "Choose another --label-column, or pass --free-text."
        )
    keys = sorted(spelling, key=lambda key: (int(key) if re.fullmatch(r"-?\d{1,18}", key) else 0, key))
    if layout.labels:
        spelling |= _words(layout.labels, keys)
    labels = tuple(dict.fromkeys(spelling[key] for key in keys))
    if len(labels) < 2:
        raise InputError(
            f"{where} has one label only, {labels[0]!r}. Add rows of another, or choose another --label-column."
        )
    relabelled = []
    for split in splits:
        final = {label: spelling.get(_label_key(label), label) for label in {row.label for row in split.rows}}
        if split is not train and not set(final.values()) & set(labels):
            raise InputError(
                f"No label in {split.table.source} is among the training labels ({', '.join(labels[:5])}). "
                "Use the same ones in both."
            )
        relabelled.append(
            [row if final[row.label] == row.label else row._replace(label=final[row.label]) for row in split.rows]
        )
    return "labels", labels, relabelled


def _label_key(label: str) -> str:
    return unicodedata.normalize("NFC", label).casefold()


def _words(given: str | Sequence[str] | Mapping[Any, str], keys: list[str]) -> dict[str, str]:
    if not isinstance(given, Mapping):
        words = given.split(",") if isinstance(given, str) else given
        if all("=" in word for word in words):
            given = dict(word.split("=", 1) for word in words)
        elif set(keys) <= set(map(str, range(len(words)))):
            given = dict(enumerate(words))
        elif len(words) == len(keys) and all(re.fullmatch(r"-?\d+", key) for key in keys):
            given = dict(zip(keys, words, strict=True))
        else:
            raise InputError(
                f"--labels gives {len(words)} words for the labels {', '.join(keys[:10])}. "
                f"Pair them up, as in {keys[0]}={words[0]}."
            )
    mapping = {_label_key(str(key).strip()): word.strip() for key, word in given.items()}
    if unknown := [key for key in mapping if key not in keys and not key.lstrip("-").isdecimal()]:
        raise InputError(f"--labels names {unknown[0]!r}, which is no label here. Use some of: {', '.join(keys[:10])}.")
    # A word may stay as it is, but an id must have one.
    if missing := [key for key in keys if not mapping.get(key, "" if key.lstrip("-").isdecimal() else key)]:
        raise InputError(
            f"--labels has no word for {', '.join(missing[:10])}. Add one for each, as in {missing[0]}=word."
        )
    return mapping


def resolve_answers(split: Split, train: Split) -> list[Row]:
    """An answer is an option's text, its letter or its number. One reading must hold for every row."""
    letters = "abcdefghijklmnopqrstuvwxyz"
    readings = {
        "text": lambda row: [_label_key(option) for option in row.options],
        "letter": lambda row: letters[: len(row.options)],
        "number from 0": lambda row: [str(n) for n in range(len(row.options))],
        "number from 1": lambda row: [str(n + 1) for n in range(len(row.options))],
    }
    misses = {
        name: [row for row in train.rows if _label_key(row.label) not in list(keys(row))]
        for name, keys in readings.items()
    }
    best = min(misses, key=lambda name: len(misses[name]))
    if best == "number from 0" and not misses["number from 1"]:
        raise InputError(
            f"Cannot tell whether the answers in {train.table.source} count from 0 or from 1. "
            "Give each as a letter or as the option's text."
        )
    resolved = []
    for row in split.rows:
        keys = list(readings[best](row))
        if len(row.options) < 2 or not all(row.options) or _label_key(row.label) not in keys:
            raise InputError(
                f"{split.place(row)}: "
                f"the answer {row.label[:40]!r} is not the {best} of one of two or more filled options. Fix that row."
            )
        resolved.append(row._replace(label=row.options[keys.index(_label_key(row.label))]))
    return resolved
