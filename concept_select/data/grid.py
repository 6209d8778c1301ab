"""Delimited text and spreadsheets: find the delimiter, the quoting and the header."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from concept_select.data.columns import as_list, heading, is_known
from concept_select.data.table import MAX_CHARACTERS, MAX_ROWS, Layout, Table
from concept_select.errors import InputError

_DELIMITERS = "\t,;|"
_LOOK = 200  # rows that decide the delimiter and the header

type Numbered = list[tuple[int, Sequence[Any]]]


def from_delimited(source: str, text: str, layout: Layout) -> Table:
    declared = re.match(r'"?sep=(.)"?\r?\n', text)  # Excel's hint
    delimiter = layout.delimiter or (declared and declared[1]) or _find_delimiter(text, layout)
    delimiter = "\t" if delimiter in ("\\t", "tab") else delimiter
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise InputError(f"A delimiter is one character, such as ';' or 'tab', not {delimiter!r}.")
    if declared:
        text = "\n" + text[declared.end() :]
    top = _top(text, delimiter)
    header = top[_header_index(top, layout)][1] if top else []
    spaced = layout.header and len(header) > 1 and all(cell.startswith(" ") for cell in header[1:])
    limit = csv.field_size_limit(4 * MAX_CHARACTERS)
    try:
        rows = (
            _tab_rows(source, text)
            if delimiter == "\t"
            else _rows(source, text, delimiter=delimiter, skipinitialspace=spaced)
        )
    finally:
        csv.field_size_limit(limit)
    return from_grid(source, rows, layout, "line")


def from_grid(source: str, rows: Numbered, layout: Layout, unit: str) -> Table:
    columns = [""] * (Counter(len(cells) for _, cells in rows[:_LOOK]).most_common(1)[0][0] if rows else 0)
    if layout.header and rows:
        index = _header_index(rows[:_LOOK], layout)
        columns = ["" if cell is None else str(cell).strip() for cell in rows[index][1]]
        rows = rows[index + 1 :]
    return Table(source, columns, [cells for _, cells in rows], [place for place, _ in rows], unit)


def _numbered(text: str, **dialect: Any) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), **dialect)
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(line, str(error)) from error


def _rows(source: str, text: str, **dialect: Any) -> Numbered:
    try:
        return list(islice(_numbered(text, strict=True, **dialect), MAX_ROWS + _LOOK))
    except csv.Error as error:
        line, cause = error.args
        if "limit" in cause:
            raise InputError(
                f"{source}, line {line}: a cell has over {MAX_CHARACTERS:,} characters, the limit. "
                "Shorten it, or close its quote."
            ) from None
        raise InputError(
            f'{source}, line {line}: a quote is not closed, or text follows it. Inside quotes, write " as "".'
        ) from None


def _tab_rows(source: str, text: str) -> Numbered:
    """Spreadsheets quote their cells and other tools do not, so a quote counts only if it swallows no row."""
    raw = _rows(source, text, delimiter="\t", quoting=csv.QUOTE_NONE)
    if '"' not in text:
        return raw
    try:
        quoted = _rows(source, text, delimiter="\t")
    except InputError:
        return raw
    swallowed = any("\t" in cell and "\n" in cell.replace("\r", "\n") for _, cells in quoted for cell in cells)
    return raw if swallowed and len({len(cells) for _, cells in raw[len(raw) // 10 :]}) == 1 else quoted


def _top(text: str, delimiter: str) -> Numbered:
    quoting = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
    return list(islice(_numbered(text[:100_000], delimiter=delimiter, quoting=quoting), _LOOK))


def _find_delimiter(text: str, layout: Layout) -> str:
    def fitness(delimiter: str) -> tuple[bool, float]:
        top = _top(text, delimiter)
        widths = Counter(len(cells) for _, cells in top if len(cells) > 1)
        named = any(len(cells) > 1 and _known(cells, layout) > 1 for _, cells in top)
        return named, max(widths.values(), default=0) / max(len(top), 1)

    return max(_DELIMITERS, key=fitness)


def _known(cells: Sequence[Any], layout: Layout) -> int:
    asked = {heading(column) for column in [*as_list(layout.text_column), *as_list(layout.label_column)]}
    return sum(isinstance(cell, str) and (is_known(cell) or heading(cell) in asked) for cell in cells)


def _header_index(rows: Numbered, layout: Layout) -> int:
    """The first row with two known column names, or else the first that is about as full as the data."""
    filled = [sum(cell is not None and bool(str(cell).strip()) for cell in cells) for _, cells in rows]
    usual = Counter(filled).most_common(1)[0][0]
    full = next((index for index, count in enumerate(filled) if count >= max(2, usual - 1)), 0)
    return next((index for index, (_, cells) in enumerate(rows[: full + 10]) if _known(cells, layout) > 1), full)
