"""Attention for blocks of queries, each over its own short list of keys."""

import torch
from torch import Tensor
from torch.nn import functional


def attend(q: Tensor, kv: Tensor, keys: Tensor, mask: Tensor, scale: float) -> Tensor:
    """q is [tokens, heads, size] and kv [visible, 2 * kv heads, size]. keys is [blocks, width], into kv.

    The mask is additive, [blocks, 1, block, width]. Returns [tokens, heads * size].
    """
    count, heads, size = q.shape
    blocks, _, height, width = mask.shape
    if count < blocks * height:
        q = functional.pad(q, (0, 0, 0, 0, 0, blocks * height - count))
    if q.is_cpu and q.dtype == torch.bfloat16:  # the fused kernel is slower there than two products
        k, v = kv.transpose(0, 1).contiguous().index_select(1, keys.flatten()).view(2, -1, blocks, width, size)
        if heads > len(k):
            k, v = (part.repeat_interleave(heads // len(part), 0) for part in (k, v))
        q = q.transpose(0, 1).reshape(heads, blocks, height, size)
        weights = torch.add(mask[:, 0], q @ k.mT, alpha=scale).softmax(-1)
        return (weights @ v).flatten(1, 2).transpose(0, 1).flatten(1)[:count]
    k, v = kv.index_select(0, keys.flatten()).view(blocks, width, -1, size).transpose(1, 2).chunk(2, 1)
    q = q.unflatten(0, (blocks, height)).transpose(1, 2)
    out = functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=heads != k.shape[1])
    return out.transpose(1, 2).reshape(blocks * height, -1)[:count]


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions, on as many leading channels as the angles cover."""
    half = cos.shape[-1] // 2
    cos, sin = cos[0, :, None, :half], sin[0, :, None, :half]
    a, b, rest = x.split([half, half, x.shape[-1] - 2 * half], -1)
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)
