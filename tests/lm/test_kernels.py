import pytest
import torch
from torch.nn import functional

from concept_select.lm import kernels

PUBLIC = {
    None: lambda x: x,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "gelu": functional.gelu,
    "relu": functional.relu,
    "silu": functional.silu,
}
TOLERANCE = {"float32": 1e-5, "bfloat16": 0.04, "int8": 0.08}


@pytest.fixture
def layer():
    torch.manual_seed(0)
    return torch.randn(37, 64), torch.randn(64, 48).T / 8, torch.randn(48)


@pytest.mark.parametrize("precision", kernels.supported(torch.device("cpu")))
@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("activation", PUBLIC)
def test_private_kernels_equal_the_public_operators(layer, precision, packed, activation):
    x, weight, bias = layer
    built = kernels.build(weight, bias, activation, precision, x, packed=packed)
    expected = PUBLIC[activation](functional.linear(x, weight, bias))
    torch.testing.assert_close(built(x).float(), expected, atol=TOLERANCE[precision], rtol=0)
    if activation is None:
        torch.testing.assert_close(built(x, expected), 2 * expected, atol=TOLERANCE[precision], rtol=0)
    if precision != "int8" and activation != "relu":
        x.requires_grad_()
        ours, theirs = (
            torch.autograd.grad(y.float().sum(), x)[0]
            for y in (built(x), PUBLIC[activation](functional.linear(x, weight, bias)))
        )
        torch.testing.assert_close(ours, theirs, atol=TOLERANCE[precision], rtol=0)


@pytest.mark.skipif("int8" not in kernels.supported(torch.device("cpu")), reason="needs int8")
@pytest.mark.parametrize("sign", [1, -1])
def test_int8_sums_of_the_largest_numbers_do_not_saturate(sign):
    weight, inputs = sign * torch.ones(32, 64), torch.tensor([[1.0], [-1.0]]).expand(2, 64)
    built = kernels.Int8Linear(weight, None, None, inputs)
    torch.testing.assert_close(built(inputs), inputs @ weight.T, atol=0.01, rtol=0)


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize("layout", [torch.clone, torch.Tensor.contiguous])
def test_float32_gradients_in_either_layout_of_the_weights(layer, layout, packed):
    _, weight, bias = layer
    gradient = torch.randn(37, 48)
    built = kernels.Linear(layout(weight), bias, None, torch.float32, packed=packed)
    torch.testing.assert_close(built.backward(gradient), gradient @ weight)


@pytest.mark.parametrize(
    ("has", "expected"),
    [({}, ["float32"]), ({"avx2": True}, ["float32", "int8"])],
)
def test_precisions_follow_the_cpu(monkeypatch, layer, has, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: has)
    assert kernels.supported(torch.device("cpu")) == expected
    x, weight, bias = layer
    torch.testing.assert_close(kernels.Linear(weight, bias, None, torch.float32)(x), functional.linear(x, weight, bias))


@pytest.mark.parametrize(
    ("has", "width", "expected"),
    [
        ("avx2", 768, "float32"),
        ("avx2", 1280, "int8"),
        ("avx2 avx_vnni", 768, "float32"),
        ("avx2 avx512_vnni avx512_bf16", 768, "bfloat16"),
        ("avx2 avx512_vnni avx512_bf16", 1024, "int8"),
        ("", 1280, "float32"),
    ],
)
def test_screening_takes_int8_only_where_it_keeps_margins(monkeypatch, has, width, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(has.split(), True))
    assert kernels.fastest(kernels.supported(torch.device("cpu")), width) == expected
