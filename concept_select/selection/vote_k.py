"""Vote-k (Su et al. 2022), in its graph-only form: typical candidates that lie far from one another.

Each candidate votes for its nearest neighbours. Its votes count ten times less for each that is already chosen.
"""

import numpy as np

from concept_select.lm import sentences
from concept_select.selection.selection import Selection
from concept_select.task import Rows

_DISCOUNT = 10.0


def vote_k(selection: Selection) -> Rows:
    pool = selection.pool
    vectors = sentences.embed([row.text for row in pool], selection.work)
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -np.inf)
    votes = np.zeros_like(similarities)
    np.put_along_axis(votes, np.argsort(-similarities)[:, : max(1, len(pool) // 10)], 1, axis=1)
    chosen: list[int] = []
    for _ in range(min(selection.k, len(pool))):
        weights = _DISCOUNT ** -votes[:, chosen].sum(1)
        weights[chosen] = 0
        tally = weights @ votes
        tally[chosen] = -1
        chosen.append(int(tally.argmax()))
    return selection.fill(pool[at] for at in chosen)
