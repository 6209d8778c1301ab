"""A user's file or folder as tables. Every cell stays as it was typed."""

import io
import json
import zipfile
from itertools import islice
from pathlib import Path
from typing import Any

lazy import openpyxl
lazy import pyarrow.parquet
lazy from bs4.dammit import UnicodeDammit

from concept_select.data import grid
from concept_select.data.table import MAX_BYTES, MAX_ROWS, Layout, Table, from_columns, from_records, require_rows
from concept_select.errors import InputError, first_line

SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".xlsx")
TEST_SPLITS = ("test", "validation", "valid", "val", "dev")

_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)


def read_folder(folder: Path, layout: Layout) -> tuple[Table, Table | None]:
    def split(name: str) -> Table | None:
        found = sorted(
            path for path in folder.iterdir() if path.stem.lower() == name.lower() and path.suffix.lower() in SUFFIXES
        )
        if len(found) > 1:
            raise InputError(f"{folder} has several {name} files ({', '.join(path.name for path in found)}). Keep one.")
        return read_file(found[0], layout) if found else None

    train = split(layout.train_split)
    test = next(filter(None, map(split, [layout.test_split] if layout.test_split else TEST_SPLITS)), None)
    if train is None or (layout.test_split and test is None):
        missing = layout.test_split if train else layout.train_split
        raise InputError(
            f"{folder} has no {missing} file. Add {missing}.csv (or {', '.join(SUFFIXES[1:])}), or name a file."
        )
    return train, test


def read_file(path: Path, layout: Layout) -> Table:
    _require_size(path, path.stat().st_size)
    content = path.read_bytes()
    if content.startswith((b"PAR1", b"PK\x03\x04")):
        try:
            return _parquet(path) if content.startswith(b"PAR1") else _workbook(path, content, layout)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"{path} is damaged, or is not xlsx or Parquet ({first_line(error)}). Save it again, or as CSV."
            ) from error
    try:
        text = (
            content.decode(layout.encoding)
            if layout.encoding
            else UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup or ""
        )
    except (UnicodeError, LookupError) as error:
        raise InputError(f"{path} cannot be read as {layout.encoding} ({error}). Give another --encoding.") from None
    del content
    text = text.lstrip("\ufeff").rstrip("\x1a")
    if 50 * text.count("\0") > len(text) + 50:  # a stray one, from a fixed-width export, is just text
        raise InputError(
            f"{path} is not text, xlsx or Parquet. Save it as one of {', '.join(SUFFIXES)}, or give its --encoding."
        )
    suffix = path.suffix.lower()
    if suffix in (".json", ".jsonl", ".ndjson") or (
        suffix not in (".csv", ".tsv") and text[:100].lstrip().startswith(("{", "[{"))
    ):
        return _json(str(path), text)
    return grid.from_delimited(str(path), text, layout)


def _require_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(
            f"{path} holds over {MAX_BYTES >> 30} GB, the limit. A random sample of 20,000 rows gives picks as good."
        )


def _json(source: str, text: str) -> Table:
    """One value, or one after another: that covers JSON Lines, pretty-printed or not."""
    values: list[Any] = []
    lines: list[int] = []
    at, line = 0, 1
    while (start := json.decoder.WHITESPACE.match(text, at).end()) < len(text):  # type: ignore[attr-defined]
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{source}, line {error.lineno}: not valid JSON ({error.msg}). Fix or remove that line."
            ) from None
        except RecursionError:
            raise InputError(
                f"{source}, line {line}: the JSON is nested too deeply. Fix or remove that line."
            ) from None
        values.append(value)
        lines.append(line + text.count("\n", at, start))
        require_rows(source, len(values))
        line, at = line + text.count("\n", at, end), end
    if len(values) == 1 and isinstance(values[0], list):
        return from_records(source, values[0], unit="item")
    if len(values) == 1 and isinstance(whole := values[0], dict):
        lists = {
            key: value
            for key, value in whole.items()
            if isinstance(value, list) and value and isinstance(value[0], dict)
        }
        if len(lists) > 1:
            raise InputError(
                f"{source} holds several lists of rows ({', '.join(lists)}). "
                "Save each as a file, in a folder with train and test."
            )
        if lists:
            return from_records(source, lists.popitem()[1], unit="item")
        if all(isinstance(value, list | dict) for value in whole.values()):  # by column, as pandas writes it
            return from_columns(
                source, {key: list(v.values()) if isinstance(v, dict) else v for key, v in whole.items()}
            )
    return from_records(source, values, lines, "line")


def _parquet(path: Path) -> Table:
    file = pyarrow.parquet.ParquetFile(path)
    require_rows(str(path), file.metadata.num_rows)
    _require_size(path, sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups)))
    features = (
        json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    )
    names = {column: feature["names"] for column, feature in features.items() if "names" in feature}
    return from_columns(str(path), file.read().to_pydict(), names)


def _workbook(path: Path, content: bytes, layout: Layout) -> Table:
    _require_size(path, sum(entry.file_size for entry in zipfile.ZipFile(io.BytesIO(content)).infolist()))
    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
    sheets: dict[str, grid.Numbered] = {}
    for sheet in book.worksheets:
        if sheet.title == layout.config or (layout.config is None and sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # other programs often record them wrongly
            numbered = enumerate(islice(sheet.iter_rows(values_only=True), MAX_ROWS), 1)
            rows = [
                (place, cells)
                for place, cells in numbered
                if any(cell is not None and str(cell).strip() for cell in cells)
            ]
            if sum(sum(cell is not None for cell in cells) > 1 for _, cells in rows) > 1:
                width = max(len(cells) for _, cells in rows)
                sheets[sheet.title] = [(place, (*cells, *[None] * (width - len(cells)))) for place, cells in rows]
    if not sheets and layout.config in (None, *book.sheetnames):
        raise InputError(f"{path} has no rows with both a text and a label. It needs two filled columns.")
    if len(sheets) != 1:
        raise InputError(
            f"{path} has {len(sheets) or 'no'} sheets with a table to read. Name one with --sheet: "
            f"{', '.join(sheets or book.sheetnames)}."
        )
    return grid.from_grid(str(path), next(iter(sheets.values())), layout, "row")
