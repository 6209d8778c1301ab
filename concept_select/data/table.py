"""Cells as their source gave them, and how the caller wants them read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from concept_select.errors import InputError

MAX_BYTES = 1 << 30
MAX_ROWS = 5_000_000
MAX_CHARACTERS = 1_000_000  # in one text
MAX_LABELS = 1_000


@dataclass(frozen=True)
class Layout:
    """Columns are names, or positions from 1."""

    text_column: str | int | Sequence[str | int] = ()
    label_column: str | int | None = None
    option_column: str | int | Sequence[str | int] = ()  # one that holds lists, or one for each option
    header: bool = True
    delimiter: str | None = None
    encoding: str | None = None
    labels: str | Sequence[str] | Mapping[Any, str] | None = None  # words for ids: in order, or as id=word
    free_text: bool = False
    config: str | None = None  # a Hub data set's config, or a workbook's sheet
    train_split: str = "train"
    test_split: str | None = None


@dataclass(frozen=True)
class Table:
    source: str
    columns: list[str]  # "" where unnamed
    cells: list[Sequence[Any]]
    places: Sequence[int]  # each row's number, as its owner would look it up
    unit: str = "row"
    names: dict[str, list[str]] = field(default_factory=dict)  # a column's own words for its ids

    def __post_init__(self) -> None:
        require_rows(self.source, len(self.cells))
        if not self.cells:
            raise InputError(f"{self.source} has no rows. It needs a text and a label on each.")


def require_rows(source: str, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"{source} has over {MAX_ROWS:,} rows, the limit. A random sample of 20,000 gives picks as good."
        )


def from_records(source: str, records: Iterable[Any], places: Sequence[int] | None = None, unit: str = "row") -> Table:
    """Mappings, or (text, label) pairs."""
    rows = list(records)
    places = places or range(1, len(rows) + 1)
    if rows and all(isinstance(row, list | tuple) for row in rows):
        columns = list(getattr(rows[0], "_fields", ["text", "label"] if len(rows[0]) == 2 else [""] * len(rows[0])))
        return Table(source, columns, rows, places, unit)
    for place, row in zip(places, rows, strict=True):
        if not isinstance(row, dict | Mapping):
            raise InputError(
                f"{source}, {unit} {place}: expected an object with a text and a label, not {type(row).__name__}."
            )
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return Table(source, [str(key) for key in keys], [tuple(map(row.get, keys)) for row in rows], places, unit)


def from_columns(source: str, columns: Mapping[str, Sequence[Any]], names: dict[str, list[str]] | None = None) -> Table:
    if len({len(values) for values in columns.values()}) > 1:
        raise InputError(f"The columns of {source} differ in length. Give each the same number of rows.")
    cells: list[Sequence[Any]] = list(zip(*columns.values(), strict=True))
    return Table(source, [str(name) for name in columns], cells, range(1, len(cells) + 1), names=names or {})


def from_dataset(source: str, dataset: Any) -> Table:
    require_rows(source, len(dataset))
    names = {column: feature.names for column, feature in dataset.features.items() if hasattr(feature, "names")}
    return from_columns(source, dataset.to_dict(), names)
