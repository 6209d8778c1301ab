"""A task: labelled rows, each with one role."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

from concept_select.errors import InputError
from concept_select.prompts import Format, paper_format, templates
from concept_select.storage import fingerprint

type Kind = Literal["labels", "choice", "text"]

ROLES = ("fit", "pool", "held_back", "audit", "test")
K, MAX_K = 4, 256


class Row(NamedTuple):
    id: int  # its place among its split's rows, from 0
    text: str
    label: str
    options: tuple[str, ...] = ()


type Rows = tuple[Row, ...]


@dataclass(frozen=True, repr=False)
class Task:
    """`fit` trains the concept, `pool` holds the candidates and `held_back` makes every choice.

    `audit` and `test` only measure. Without a test split they are the same rows.
    """

    name: str
    kind: Kind  # fixed labels, options per row, or free text
    labels: tuple[str, ...]
    formats: tuple[Format, ...]  # `learn` chooses among them on held-back rows
    paper: Format | None  # as published, for a built-in set
    fit: Rows
    pool: Rows
    held_back: Rows
    audit: Rows
    test: Rows
    summary: dict[str, Any] = field(default_factory=dict, compare=False)  # what `describe` shows

    def __repr__(self) -> str:
        return f"Task({self.name!r}, {', '.join(f'{role}={len(getattr(self, role))}' for role in ROLES)})"

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.name, self.kind, self.labels, self.formats, *(getattr(self, role) for role in ROLES))

    @cached_property
    def commonest(self) -> str:
        return Counter(row.label for row in self.fit).most_common(1)[0][0]

    def choices(self, row: Row) -> tuple[str, ...]:
        """The answers that are scored for a row."""
        return self.labels or row.options or (row.label,)

    def format_named(self, name: str, current: Format) -> Format:
        """A named format or a template, for rows that were being read in `current`."""
        if name in (current.name, "auto"):
            return current
        if name == "paper":
            return self.paper or paper_format(current.direction)
        return templates(name, None if "{" in name else current.direction, self.kind, self.labels, current.instruction)[
            0
        ]

    def blind(self) -> Self:
        """Without the rows that only measure, for whatever makes a choice."""
        return replace(self, audit=(), test=())

    def require_k(self, k: int, pool: int | None = None) -> None:
        available = len(self.pool) if pool is None else min(pool, len(self.pool))
        if not 0 <= k <= min(available, MAX_K):
            raise InputError(
                f"k must be from 0 to {min(available, MAX_K)}, not {k}: "
                f"the pool has {available} rows, and the limit is {MAX_K}."
            )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        return cls(
            content["name"],
            content["kind"],
            tuple(content["labels"]),
            tuple(Format(**entry) for entry in content["formats"]),
            content["paper"] and Format(**content["paper"]),
            summary=content["summary"],
            **{role: rows_from_json(content[role]) for role in ROLES},
        )


def rows_from_json(rows: Iterable[Sequence[Any]]) -> Rows:
    return tuple(Row(id_, text, label, tuple(options)) for id_, text, label, options in rows)


def text_key(text: str) -> str:
    """Texts that differ only in case or spacing are the same text."""
    return " ".join(text.casefold().split())


def stratified(rows: Iterable[Row], seed: object, *, by_label: bool = True, cover: bool = True) -> list[Row]:
    """Shuffle so that any head has the labels' shares. With `cover`, one row of each label comes first."""
    generator = random.Random(repr(seed))
    shuffled = list(rows)
    generator.shuffle(shuffled)
    groups = defaultdict(list)
    for row in shuffled:
        groups[row.label if by_label else ""].append(row)
    places = [
        (0 if cover and not rank else (rank + generator.random()) / len(group), row)
        for group in groups.values()
        for rank, row in enumerate(group)
    ]
    return [row for _, row in sorted(places, key=lambda place: place[0])]
