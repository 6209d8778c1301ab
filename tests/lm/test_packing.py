import random

import numpy as np
import pytest

from concept_select.lm.packing import Scored, chunks, pack


def forest(seed, vocabulary=3):
    generator = random.Random(seed)
    sequences = [
        tuple(generator.choices(range(vocabulary), k=generator.randint(2, 14))) for _ in range(generator.randint(1, 40))
    ]
    return [Scored(ids, generator.randint(1, len(ids) - 1)) for ids in sequences + sequences[:2]]


def path(trie, node):
    return [other for other in range(node + 1) if trie.end[other] > node]


@pytest.mark.parametrize("seed", range(30))
def test_each_prefix_is_one_node_and_each_target_is_read_after_its_own(seed):
    sequences = forest(seed)
    trie = pack(sequences)
    assert len(trie.tokens) == len({ids[:end] for ids, _ in sequences for end in range(1, len(ids))})
    found = [
        (owner, (*trie.tokens[path(trie, node)], target))
        for node, target, owner in zip(trie.reads, trie.targets, trie.owners, strict=True)
    ]
    expected = [(at, ids[: len(ids) - back]) for at, (ids, count) in enumerate(sequences) for back in range(count)]
    assert sorted(found) == sorted(expected)
    assert all(trie.depth[node] == len(path(trie, node)) - 1 for node in range(len(trie.tokens)))


@pytest.mark.parametrize("seed", range(30))
def test_each_query_sees_exactly_its_ancestors_across_chunks(seed):
    trie, past, seen = pack(forest(seed)), np.array([], int), []
    for chunk in chunks(trie, 0, len(trie.tokens), size=32, block=16):
        nodes = np.arange(chunk.nodes.start, chunk.nodes.stop)
        visible = np.concatenate([past, nodes])
        for at, node in enumerate(nodes):
            block, row = divmod(at, chunk.allowed.shape[1])
            assert sorted(visible[chunk.keys[block][chunk.allowed[block, row]]]) == path(trie, node)
        past, seen = visible[chunk.carried], [*seen, *nodes]
    assert seen == list(range(len(trie.tokens)))
