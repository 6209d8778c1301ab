"""For each text, the k nearest candidates by the cosine of sentence embeddings, nearest last."""

from collections.abc import Sequence

import numpy as np

from concept_select.lm import sentences
from concept_select.selection.selection import PerText, Selection
from concept_select.task import Rows


def similar(selection: Selection) -> PerText:
    def for_texts(texts: Sequence[str]) -> list[Rows]:
        vectors = sentences.embed([*(row.text for row in selection.pool), *texts], selection.work)
        return nearest(selection, vectors[len(selection.pool) :] @ vectors[: len(selection.pool)].T)

    return for_texts


def nearest(selection: Selection, similarities: np.ndarray) -> list[Rows]:
    """`similarities` is [texts, candidates]."""
    return [
        selection.fill(selection.pool[at] for at in order)[::-1] for order in np.argsort(-similarities, kind="stable")
    ]
