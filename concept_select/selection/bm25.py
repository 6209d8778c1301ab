"""For each text, the k best candidates by Okapi BM25 (Robertson et al. 1994), best last."""

from collections.abc import Sequence

import numpy as np
lazy from sklearn.feature_extraction.text import CountVectorizer

from concept_select.selection.selection import PerText, Selection
from concept_select.selection.similar import nearest
from concept_select.task import Rows

_K1, _B = 1.5, 0.75


def bm25(selection: Selection) -> PerText:
    def for_texts(texts: Sequence[str]) -> list[Rows]:
        words = CountVectorizer(token_pattern=r"\w+|[^\w\s]")
        counts = words.fit_transform([row.text for row in selection.pool]).toarray()
        found, lengths = (counts > 0).sum(0), counts.sum(1, keepdims=True)
        rarity = np.log1p((len(counts) - found + 0.5) / (found + 0.5))
        weights = rarity * counts * (_K1 + 1) / (counts + _K1 * (1 - _B + _B * lengths / lengths.mean()))
        return nearest(selection, words.transform(texts) @ weights.T)

    return for_texts
