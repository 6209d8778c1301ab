"""Which columns hold the text, the label and the options."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from concept_select.data.table import Layout, Table
from concept_select.errors import InputError

ANSWERS = frozenset(["answer", "answerkey", "output", "response", "completion", "solution"])
_LABELS = ANSWERS | {
    "label",
    "labels",
    "category",
    "class",
    "intent",
    "sentiment",
    "target",
    "tag",
    "topic",
    "emotion",
    "y",
}
_TEXTS = frozenset(
    [
        "text",
        "sentence",
        "content",
        "question",
        "message",
        "review",
        "body",
        "input",
        "prompt",
        "query",
        "utterance",
        "comment",
        "description",
        "tweet",
    ]
)
_LABEL_WORDS = ("label_text", "label_name")
_OPTIONS = ("options", "choices", "endings")
_SAMPLE = 2000


class Columns(NamedTuple):
    """Positions from 0."""

    texts: list[int]
    label: int
    options: list[int]


def heading(name: object) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().strip('"').casefold())


def is_known(name: str) -> bool:
    return heading(name) in _LABELS or heading(name) in _TEXTS


def as_list(value: str | int | Sequence[str | int] | None) -> list[str | int]:
    return [] if value is None else [value] if isinstance(value, str | int) else list(value)


def cell_text(cell: Any) -> str:
    """A typed cell as its owner would write it."""
    match cell:
        case str():
            return cell
        case None:
            return ""
        case bool():
            return str(cell).lower()
        case float():
            return "" if cell != cell else str(int(cell)) if cell.is_integer() else str(cell)
        case [only]:
            return cell_text(only)
        case _:
            return str(cell).removesuffix(" 00:00:00")


def find(table: Table, layout: Layout) -> Columns:
    names = [heading(name) for name in table.columns]
    sample = table.cells[:: max(1, len(table.cells) // _SAMPLE)]
    values = [
        [text for row in sample if at < len(row) and (text := cell_text(row[at]).strip())] for at in range(len(names))
    ]
    texts = [_position(table, column) for column in as_list(layout.text_column)]
    options = [_position(table, column) for column in as_list(layout.option_column)]
    if not options and not layout.free_text:
        listed = [at for at, name in enumerate(names) if name in _OPTIONS and values[at] and values[at][0][0] in "[{("]
        lettered = [at for at, name in enumerate(names) if re.fullmatch(r"(?:option|choice)_?(?:[a-j]|\d)|[a-j]", name)]
        options = listed[:1] or (lettered if len(lettered) > 1 and ANSWERS.union(["label"]) & set(names) else [])
    free = [at for at in range(len(names)) if values[at] and at not in texts + options]

    for at, name in enumerate(names):
        if name in ("text", "label") and not values[at] and not (texts if name == "text" else layout.label_column):
            raise InputError(f"The {name} column of {table.source} is empty. Fill it, or give another --{name}-column.")

    def named(*groups: Sequence[str] | frozenset[str]) -> list[int]:
        return next(filter(None, ([at for at in free if names[at] in group] for group in groups)), [])

    def repeats(at: int) -> bool:
        return 1 < len({value.casefold() for value in values[at]}) <= len(values[at]) * 0.6

    def prose(at: int) -> bool:
        return (
            not repeats(at)
            and sum(" " in value or len(value.encode(errors="replace")) > 1.5 * len(value) for value in values[at])
            > len(values[at]) / 2
        )

    if layout.label_column is not None:
        label = _position(table, layout.label_column)
    else:
        words = named(_LABEL_WORDS) if layout.labels is None else []
        label = _only(table, words or named(["label"], _LABELS) or list(filter(repeats, free)), "label")
    free = [at for at in free if at != label]
    if not texts:
        wordy = [at for at in free if (prose(at) and (names[at] or not any(names))) or names[at] in _TEXTS]
        texts = [_only(table, named(["text"]) or wordy or free, "text")]
    if label in texts:
        raise InputError(
            f"Column {label + 1} of {table.source} is given as both text and label. Name two different columns."
        )
    if layout.header and table.unit != "item" and names[label] not in _LABELS and names[texts[0]] not in _TEXTS:
        labelled = sum(heading(value) == names[label] for value in values[label])
        if labelled > sum(heading(value) == names[texts[0]] for value in values[texts[0]]):
            raise InputError(
                f"{table.source} seems to have no header: {table.columns[label]!r} is also a label. Pass --no-header."
            )
    return Columns(texts, label, options)


def _listing(table: Table, positions: Sequence[int]) -> str:
    return ", ".join(
        f"{at + 1} {table.columns[at][:30]!r}" if table.columns[at] else str(at + 1) for at in positions[:20]
    )


def _only(table: Table, candidates: list[int], role: str) -> int:
    if len(candidates) == 1:
        return candidates[0]
    if len(table.columns) < 2:
        raise InputError(
            f"{table.source} has one column, and needs a text and a label. If they are there, give the --delimiter."
        )
    listing = _listing(table, candidates or range(len(table.columns)))
    raise InputError(
        f"Cannot tell which column of {table.source} holds the {role}. Choose with --{role}-column: {listing}."
    )


def _position(table: Table, column: str | int) -> int:
    if isinstance(column, str):
        for same in (str, heading):
            found = [at for at, name in enumerate(table.columns) if name and same(name) == same(column)]
            if len(found) > 1:
                raise InputError(
                    f"{table.source} has several columns named {column!r}. Give a position: {_listing(table, found)}."
                )
            if found:
                return found[0]
    if str(column).isdecimal() and 1 <= int(column) <= len(table.columns):
        return int(column) - 1
    raise InputError(
        f"{table.source} has no column {column!r}. Its columns are: {_listing(table, range(len(table.columns)))}."
    )
