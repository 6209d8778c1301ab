"""A frozen linear layer in each precision, and which precision suits this hardware."""

from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from concept_select.lm import onednn
from concept_select.lm.architectures import Map
from concept_select.lm.protocol import Precision

_WIDE = 1024  # the narrowest model that takes int8
_ACTIVATIONS: dict[str | None, Map] = {
    None: lambda x: x,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}


def supported(device: torch.device) -> list[Precision]:
    """The precisions that this device multiplies natively, slowest first."""
    found: list[Precision] = ["float32"]
    if device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False):
        found.append("bfloat16")
    if onednn.serves(device):
        has = torch.cpu.get_capabilities()
        if has.get("avx512_bf16") or has.get("amx_bf16"):
            found.append("bfloat16")
        found.append("int8")
    return found


def fastest(native: list[Precision], width: int) -> Precision:
    """For screening. In a narrow model, int8's error leans to one label, and can rival the margin between labels."""
    return [precision for precision in native if precision != "int8" or width >= _WIDE][-1]


def _rough(activation: str | None) -> str | None:
    """GELU's two forms differ by less than low precision's rounding, and torch's exact one is faster."""
    return "gelu" if activation == "gelu_tanh" else activation


class Linear:
    """activation(x Wᵀ + b) + residual, in float32 or bfloat16. Gradients reach x alone."""

    def __init__(
        self, weight: Tensor, bias: Tensor | None, activation: str | None, dtype: torch.dtype, *, packed: bool = True
    ) -> None:
        self.source, self.dtype = weight, dtype
        self.bias = None if bias is None else bias.to(dtype)
        self.activation = activation if dtype == torch.float32 else _rough(activation)
        self.packed = packed
        self.fused = onednn.serves(weight.device) and (packed or dtype != torch.float32 or _in_place(weight))

    @cached_property
    def weight(self) -> Tensor:
        weight = self.source.to(
            self.dtype, memory_format=torch.preserve_format if self.dtype == torch.float32 else torch.contiguous_format
        )
        return onednn.prepack(weight) if self.fused and self.packed else weight

    @cached_property
    def transposed(self) -> Tensor:
        return onednn.prepack(self.source.T.to(self.dtype))

    def backward(self, gradient: Tensor) -> Tensor:
        gradient = gradient.to(self.dtype)
        if self.fused and self.dtype == torch.float32:  # a third copy would not fit a laptop, and is little faster
            return onednn.linear(gradient, self.source.T, None) if _in_place(self.source.T) else gradient @ self.source
        return onednn.linear(gradient, self.transposed, None) if self.fused and self.packed else gradient @ self.weight

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self.dtype)
        if not self.fused:
            y = _ACTIVATIONS[self.activation](functional.linear(x, self.weight, self.bias))
        elif x.requires_grad:
            y = _ACTIVATIONS[self.activation](_Frozen.apply(x, self))
        elif residual is not None and residual.dtype == self.dtype:
            return onednn.linear_add(x, self.weight, self.bias, residual)
        else:
            y = onednn.linear(x, self.weight, self.bias, self.activation)
        return y if residual is None else residual + y.float()


def _in_place(weight: Tensor) -> bool:
    """oneDNN reads one layout in place. It copies the other on every call, which costs more than a short product."""
    return weight.is_contiguous()


class _Frozen(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: Linear) -> Tensor:
        ctx.layer = layer
        return onednn.linear(x, layer.weight, layer.bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.backward(gradient), None


class Int8Linear:
    """The same layer in int8, without gradients. `inputs` are its inputs on ordinary text.

    A few input channels are far larger than the rest, and would take all 8 bits. So inputs are centred,
    each channel's range is shared with its weights (SmoothQuant, Xiao et al. 2023), and every token
    gets its own scale. Zero sits where the inputs need it: an activation's outputs are mostly above it.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: str | None, inputs: Tensor) -> None:
        self.activation = _ACTIVATIONS[_rough(activation)]
        mean, spread = inputs.mean(0), inputs.std(0)
        self.bias = weight @ mean + (0 if bias is None else bias)
        smoothing = ((spread + 0.5 * spread.mean() + 1e-12) / (torch.linalg.vector_norm(weight, dim=0) + 1e-12)) ** 0.6
        self.gain, self.shift = 1 / smoothing, -mean / smoothing
        smoothed = torch.addcmul(self.shift, inputs, self.gain)
        below, above = -smoothed.amin(1).mean(), smoothed.amax(1).mean()
        self.zero = round(float((255 * below / (below + above + 1e-12)).clamp(16, 239)))
        reach = onednn.weight_reach()
        rounded, scales = _quantise(weight * smoothing, reach, reach - 1)
        self.weight, self.scales = onednn.prepack(rounded), scales.flatten()
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        rounded, scales = _quantise(torch.addcmul(self.shift, x.float(), self.gain), self.zero, 255 - self.zero)
        y = onednn.linear_int8(rounded, self.zero, self.weight, self.scales, self.zeros)
        y = self.activation(torch.addcmul(self.bias, y, scales, out=y))
        return y if residual is None else y.add_(residual)


def _quantise(rows: Tensor, below: int, above: int) -> tuple[Tensor, Tensor]:
    """Overwrites `rows`, and returns them with one scale each. Their steps below and above 0 are centred in int8."""
    scales = torch.maximum(rows.amax(1, keepdim=True) / above, rows.amin(1, keepdim=True) / -below).clamp_min_(1e-12)
    return rows.mul_(1 / scales).add_((below - above - 1) // 2).round_().to(torch.int8), scales


def build(
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    precision: Precision,
    inputs: Tensor | None,
    *,
    packed: bool,
) -> Linear | Int8Linear:
    if precision == "int8":
        assert inputs is not None
        return Int8Linear(weight, bias, activation, inputs)
    return Linear(weight, bias, activation, getattr(torch, precision), packed=packed)
