"""The published baseline: many random sets, each serving a block of rows so that its prefix is shared."""

from collections.abc import Sequence

from concept_select.selection.selection import PerText, Selection
from concept_select.task import Rows

SETS = 20
_BLOCK = 20


def uniform(selection: Selection) -> PerText:
    def for_texts(texts: Sequence[str]) -> list[Rows]:
        sets = [selection.random_set() for _ in range(max(SETS, len(texts) // _BLOCK))]
        return [sets[index % len(sets)] for index in range(len(texts))]

    return for_texts
