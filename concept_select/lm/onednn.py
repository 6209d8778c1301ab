"""Torch's private oneDNN operators, and the only file that touches them.

They are what its compiler emits. They take weights packed once, and fuse the bias, the activation and
the residual. `tests/lm/test_kernels.py` compares each with the public operator.
"""

import torch
from torch import Tensor

_ROWS = 256  # the batch size that weights are laid out for
_POST_OPS = {
    None: ("none", ""),
    "gelu_tanh": ("gelu", "tanh"),
    "gelu": ("gelu", "none"),
    "relu": ("relu", ""),
    "silu": ("swish", ""),
}


def serves(device: torch.device) -> bool:
    return (
        device.type == "cpu" and torch.backends.mkldnn.is_available() and bool(torch.cpu.get_capabilities().get("avx2"))
    )


def weight_reach() -> int:
    """The largest size of an int8 weight. Without VNNI, two products with 255 must fit 16 bits together."""
    has = torch.cpu.get_capabilities()
    return 128 if has.get("avx512_vnni") or has.get("avx_vnni") else 64


def prepack(weight: Tensor) -> Tensor:
    if weight.dtype == torch.int8:
        return torch.ops.onednn.qlinear_prepack(weight.contiguous(), [_ROWS, weight.shape[1]])
    return torch.ops.mkldnn._reorder_linear_weight(weight, _ROWS)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    name, algorithm = _POST_OPS[activation]
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, name, [], algorithm)


def linear_add(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.binary(x, residual, weight, bias, "add")


def linear_int8(x: Tensor, zero: int, weight: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    """The rows x + 128 - zero, times packed int8 weights, scaled per output channel, as float32."""
    # The packed layout has a fast kernel for unsigned inputs alone.
    unsigned = x.view(torch.uint8) ^ 128
    return torch.ops.onednn.qlinear_pointwise(
        unsigned, 1.0, zero, weight, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
