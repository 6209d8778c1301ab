"""One forward pass over a trie: shared tokens run once, and the head only where a target is scored."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from concept_select.lm import kernels
from concept_select.lm.architectures import Affine, Architecture, Block
from concept_select.lm.attention import attend, rotate
from concept_select.lm.head import Head
from concept_select.lm.packing import Chunk, Ids, Scored, Trie, chunks, pack, round_up
from concept_select.lm.padded import embed
from concept_select.lm.protocol import Precision

CHUNK = {"cpu": 512, "gpu": 4096}  # tokens multiplied together
BLOCK = 64  # queries that share one list of keys
TRUNK = 48  # a prefix this long is kept for the next call


class Layer(Protocol):
    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


class PackedEngine:
    """A model's weights laid out for one precision. The residual stream and norms are always float32."""

    def __init__(self, model: Any, parts: Architecture, precision: Precision, sample: Ids, *, packed: bool) -> None:
        """`sample` is ordinary text, from which low precision learns each layer's input range.

        `packed` weights multiply faster, and take one copy for each direction of the pass.
        """
        self.parts, self.precision = parts, precision
        self.embeddings = model.get_input_embeddings()
        self.device = self.embeddings.weight.device
        self.size = CHUNK["cpu" if self.device.type == "cpu" else "gpu"]
        narrow = precision != "float32" and "bfloat16" in kernels.supported(self.device)
        self.attention_dtype = torch.bfloat16 if narrow else torch.float32
        self.trunk: tuple[Ids, list[Tensor]] = ((), [])
        head = Affine((model.get_output_embeddings(),))
        affines = [affine for block in parts.blocks for affine in block.affines()]
        inputs = {} if precision == "float32" else self._observe(sample, affines, head)
        self.layers: dict[Affine, Layer] = {
            a: kernels.build(a.weight(), a.bias(), a.activation, precision, inputs.get(a), packed=packed)
            for a in affines
        }
        self.head = Head(head, precision, inputs.get(head), packed=packed)

    def logprobs(self, sequences: Sequence[Scored], soft: Tensor | None, joined: Tensor | None) -> Tensor:
        """Each sequence's summed target log-probability. Ids past the vocabulary name rows of `soft`."""
        trie = pack(sequences)
        targets, owners = self._tensor(trie.targets), self._tensor(trie.owners)
        total = torch.zeros(len(sequences), device=self.device)
        nodes, which = np.unique(trie.reads, return_inverse=True)
        done = 0
        for states in _batches(self._states(trie, nodes, soft), self.size // 2):
            span = slice(*np.searchsorted(which, [done, done + len(states)]))
            scores = self.head(states, self._tensor(which[span] - done), targets[span], joined)
            total = total.index_add(0, owners[span], scores)
            done += len(states)
        return total

    def _states(self, trie: Trie, wanted: np.ndarray, soft: Tensor | None) -> Iterator[Tensor]:
        """The head's input at the wanted nodes, chunk by chunk."""
        count = len(trie.tokens)
        trunk = min(int((trie.end == count).argmin()) or count, int(wanted[0]))
        past: list[Tensor] = []
        if soft is not None or trunk < TRUNK:
            trunk = 0
        else:
            ids = tuple(trie.tokens[:trunk].tolist())
            if ids != self.trunk[0]:
                for chunk in chunks(trie, 0, trunk, self.size, BLOCK):
                    _, past = self._forward(trie, chunk, wanted, past, None)
                self.trunk = ids, past
            past = self.trunk[1]
        for chunk in chunks(trie, trunk, count, self.size, BLOCK):
            states, past = self._forward(trie, chunk, wanted, past, soft)
            if states is not None:
                yield states

    def _forward(
        self, trie: Trie, chunk: Chunk, wanted: np.ndarray, past: list[Tensor], soft: Tensor | None
    ) -> tuple[Tensor | None, list[Tensor]]:
        parts, layers = self.parts, self.layers
        nodes = _filled(np.arange(chunk.nodes.start, chunk.nodes.stop))
        positions = self._tensor(trie.depth[nodes])
        x = parts.enter(embed(self.embeddings, self._tensor(trie.tokens[nodes]), soft).float(), positions)
        angles = parts.rotary(x, positions[None]) if parts.rotary else None
        keys, carried = self._tensor(chunk.keys), self._tensor(chunk.carried)
        mask = torch.where(self._tensor(chunk.allowed)[:, None], 0.0, -torch.inf).to(self.attention_dtype)
        first, last = np.searchsorted(wanted, [chunk.nodes.start, chunk.nodes.stop])
        kept = []
        for index, block in enumerate(parts.blocks):
            q, kv = self._project(block, x if parts.post_norm else block.attention_norm(x), angles)
            if past:
                kv = torch.cat([past[index], kv])
            kept.append(kv[carried])
            if block is parts.blocks[-1] and first == last:
                return None, kept
            attended = attend(q, kv, keys, mask, block.scale)
            if block is parts.blocks[-1]:  # from here on, a token that predicts nothing does nothing
                rows = self._tensor(_filled(wanted[first:last]) - chunk.nodes.start)
                attended, x = attended[rows], x[rows]
            mixed = layers[block.out](attended, x)
            if parts.post_norm:
                inner = mixed = block.attention_norm(mixed)
            else:
                inner = block.mlp_norm(x if parts.parallel else mixed)
            hidden = layers[block.up](inner)
            if block.gate:
                hidden = hidden * layers[block.gate](inner)
            x = layers[block.down](hidden, mixed)
            if parts.post_norm:
                x = block.mlp_norm(x)
        return parts.leave(x[: last - first]), kept

    def _project(self, block: Block, x: Tensor, angles: tuple[Tensor, Tensor] | None) -> tuple[Tensor, Tensor]:
        """Queries [tokens, heads, size], and keys then values [tokens, 2 * kv heads, size]."""
        heads, kv_heads = self.parts.heads, self.parts.kv_heads
        qkv = self.layers[block.qkv](x).to(self.attention_dtype).view(len(x), heads + 2 * kv_heads, -1)
        if self.parts.interleaved:
            qkv = qkv.unflatten(1, (heads, 3)).transpose(1, 2).flatten(1, 2)
        if angles is None:
            q, kv = qkv.split([heads, 2 * kv_heads], 1)
            return q, kv
        q, k, v = qkv.split([heads, kv_heads, kv_heads], 1)
        if block.qk_norms:
            q, k = block.qk_norms[0](q.float()), block.qk_norms[1](k.float())
        return rotate(q, *angles).to(v.dtype), torch.cat([rotate(k, *angles).to(v.dtype), v], 1)

    def _observe(self, sample: Ids, affines: list[Affine], head: Affine) -> dict[Affine, Tensor]:
        inputs = {}

        def record(affine: Affine, x: Tensor) -> None:
            # The first token is the attention sink, and unlike every other.
            inputs[affine] = x[1:].float()

        def watched(affine: Affine) -> Callable[..., Tensor]:
            def layer(x: Tensor, residual: Tensor | None = None) -> Tensor:
                record(affine, x)
                return kernels.Linear(affine.weight(), affine.bias(), affine.activation, torch.float32, packed=False)(
                    x, residual
                )

            return layer

        self.layers = {affine: watched(affine) for affine in affines}
        trie = pack([Scored(sample, len(sample) - 1)])
        record(head, torch.cat(list(self._states(trie, trie.reads, None))))
        return inputs

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)


def _filled(nodes: np.ndarray) -> np.ndarray:
    """Repeat the last node up to a size that recurs. Nothing reads the copies."""
    return np.pad(nodes, (0, round_up(len(nodes)) - len(nodes)), "edge")


def _batches(parts: Iterator[Tensor], rows: int) -> Iterator[Tensor]:
    """Join small parts, since the head reads all its weights however few rows it is given."""
    waiting: list[Tensor] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= rows:
            yield torch.cat(waiting)
            waiting = []
    if waiting:
        yield torch.cat(waiting)
