"""Token sequences as a trie in depth-first order, so that whatever they share is computed once.

In that order node j is an ancestor of node i exactly when j <= i < end[j]. Any run of consecutive
nodes therefore needs only itself and the ancestors of its first node.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

type Ids = tuple[int, ...]
type Index = NDArray[np.int64]


class Scored(NamedTuple):
    """Token ids, of which the last `targets` are scored. At least one token precedes them."""

    ids: Ids
    targets: int


@dataclass(frozen=True)
class Trie:
    tokens: Index  # [nodes]
    depth: Index  # [nodes], which is also the position
    end: Index  # [nodes], one past the node's last descendant
    reads: Index  # [targets], the node that predicts each target token, ascending
    targets: Index  # [targets], the token to be predicted
    owners: Index  # [targets], the sequence that it belongs to


@dataclass(frozen=True)
class Chunk:
    """Consecutive nodes. Its keys are the ancestors of its first node, then the nodes themselves."""

    nodes: slice
    keys: Index  # [blocks, width], the keys that each block of queries can see any of
    allowed: NDArray[np.bool_]  # [blocks, block, width]
    carried: Index  # the keys that the next chunk needs


def round_up(size: int) -> int:
    """Kernels are compiled for each shape that they meet, so sizes are rounded to make shapes recur."""
    return -(-size // 16) * 16


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    """The length of the common prefix, by bisection, which keeps the comparisons in C."""
    low, high = 0, min(len(a), len(b))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if a[low:middle] == b[low:middle] else (low, middle - 1)
    return low


def walk(sequences: Sequence[Scored]) -> Iterator[tuple[int, int, Ids]]:
    """Yield (index, shared tokens, new tokens) in trie order. A sequence's last token is never run."""
    previous: Ids = ()
    for index in sorted(range(len(sequences)), key=lambda i: sequences[i].ids):
        inputs = sequences[index].ids[:-1]
        shared = shared_length(previous, inputs)
        yield index, shared, inputs[shared:]
        if shared < len(inputs):
            previous = inputs


def pack(sequences: Sequence[Scored]) -> Trie:
    tokens: list[int] = []
    depth: list[int] = []
    closed: dict[int, int] = {}
    path: list[int] = []
    reads: list[int] = []
    targets: list[int] = []
    owners: list[int] = []
    for index, shared, new in walk(sequences):
        if new:
            closed |= dict.fromkeys(path[shared:], len(tokens))
            path[shared:] = range(len(tokens), len(tokens) + len(new))
            depth += range(shared, shared + len(new))
            tokens += new
        ids, count = sequences[index]
        reads += path[len(ids) - 1 - count : len(ids) - 1]
        targets += ids[-count:]
        owners += [index] * count
    end = np.full(len(tokens), len(tokens))
    end[list(closed)] = list(closed.values())
    order = np.argsort(reads, kind="stable")
    return Trie(np.array(tokens), np.array(depth), end, *(np.array(a)[order] for a in (reads, targets, owners)))


def chunks(trie: Trie, start: int, stop: int, size: int, block: int) -> Iterator[Chunk]:
    """Cut nodes [start, stop) into even chunks of at most `size`, and their attention into blocks.

    Nodes before `start` must be a chain of ancestors. Blocks skip the keys that are masked for all
    their queries, so attention costs a path's length and not a chunk's.
    """
    if start == stop:
        return
    count = -(-(stop - start) // size)
    step = -(-(stop - start) // (count * block)) * block
    past = np.arange(start)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        visible = np.concatenate([past, np.arange(first, last)])
        height = min(block, round_up(last - first))
        padded = -(-(last - first) // height) * height
        queries = np.minimum(np.arange(first, first + padded), last - 1).reshape(-1, height, 1)
        allowed = (visible <= queries) & (queries < trie.end[visible])
        used = np.asarray(allowed.any(1))
        keys = np.argsort(~used, axis=1, kind="stable")[:, : round_up(int(used.sum(1).max()))]
        carried = np.flatnonzero(trie.end[visible] > last)
        yield Chunk(slice(first, last), keys, np.take_along_axis(allowed, keys[:, None], 2), carried)
        past = visible[carried]
