"""Each row gets its role here, once. Roles follow the texts, and not their order in the file."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple
from zlib import crc32

from concept_select.task import Row, Rows, text_key

# role: (its share of the distinct training rows, its most rows)
_HELD_BACK, _AUDIT, _POOL = (0.3, 600), (0.2, 1000), (0.25, 1000)
_FIT = 16_384
_SPARE = 1000  # with fewer fit rows than this, the pool joins them
_TEST = 10_000


class Roles(NamedTuple):
    fit: Rows
    pool: Rows
    held_back: Rows
    audit: Rows
    test: Rows


def assign(train: Sequence[Row], test: Sequence[Row] | None, *, by_label: bool) -> tuple[Roles, dict[str, int]]:
    """The roles, and counts of the duplicates, conflicts and overlap that were found."""
    distinct, counts = _distinct(train)
    counts["overlap"] = sum(_key(row) in distinct for row in test or ())
    for row in test or ():
        distinct.pop(_key(row), None)
    groups = defaultdict(list)
    for key in sorted(distinct, key=_shuffled):
        row = distinct[key]
        groups[row.label if by_label else ""].append(row)
    pool: list[Row] = []
    held_back: list[Row] = []
    audit: list[Row] = []
    fit: list[Row] = []
    for _, group in sorted(groups.items()):
        at = 0
        for role, (share, most) in ((pool, _POOL), (held_back, _HELD_BACK), (audit, _AUDIT), (fit, (1, _FIT))):
            size = max(1, round(len(group) * min(share, most / len(distinct))))
            role += group[at : at + size]
            at += size
    if len(fit) < _SPARE:
        fit = pool + fit
        pool = fit
    tested = audit if test is None else sorted(sorted(test, key=lambda row: _shuffled(_key(row)))[:_TEST])
    apart = _apart(pool, {*held_back, *audit, *tested})
    counts["nested"] = len(pool) - len(apart)
    return Roles(tuple(fit), tuple(apart), tuple(held_back), tuple(audit), tuple(tested)), counts


def _key(row: Row) -> str:
    return text_key("\0".join((row.text, *row.options)) if row.options else row.text)


def _shuffled(key: str) -> tuple[int, str]:
    return crc32(key.encode()) * 2654435761 % (1 << 32), key


def _distinct(rows: Sequence[Row]) -> tuple[dict[str, Row], dict[str, int]]:
    """One row for each text. Where its copies disagree it takes their commonest label, and a tie drops it."""
    first: dict[str, Row] = {}
    copies = defaultdict(list)
    for row in rows:
        if first.setdefault(key := _key(row), row) is not row:
            copies[key].append(row)
    counts = {"duplicates": len(rows) - len(first), "conflicts": 0}
    for key, others in copies.items():
        same = [first[key], *others]
        (label, most), *rivals = Counter(row.label for row in same).most_common(2)
        counts["conflicts"] += bool(rivals)
        if rivals and rivals[0][1] == most:
            del first[key]
        else:
            first[key] = min((row for row in same if row.label == label), key=lambda row: (row.text, row.id))
    return first, counts


def _apart(pool: Sequence[Row], judging: set[Row]) -> list[Row]:
    """Pool rows whose words neither contain a judging row's words nor lie within them."""
    ours, theirs = [_words(row) for row in pool], [_words(row) for row in judging]
    inside = _contained(ours, theirs)
    held = _contained(theirs, ours)
    return [
        row
        for row, words in zip(pool, ours, strict=True)
        if words not in inside and not any(other in words for other in held)
    ]


def _words(row: Row) -> str:
    key = _key(row)
    return f" {' '.join(re.findall(r'\w+|[^\w\s]', key.rstrip('.!? ') or key))} "


def _contained(needles: list[str], haystacks: list[str]) -> set[str]:
    """The needles that lie within a haystack. Only those made wholly of its words are searched for."""
    joined = "\n".join(haystacks)
    vocabulary = set(joined.split())
    return {needle for needle in needles if vocabulary.issuperset(needle.split()) and needle in joined}
