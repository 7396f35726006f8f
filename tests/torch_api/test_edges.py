"""Unusual calls that PyTorch serves, and tensors that we refuse."""

import hipdnn
import pytest

from .calls import EXAMPLES, KINDS, F, assert_same, call, check, constant, leaf, ours, torch

LAYERS = [each for each in KINDS if "attention" not in each]


@pytest.mark.parametrize(
    ("size", "value", "divisor", "dy"),
    [
        (64, 1.0, 1, 16.0),  # dy times the window's size overflows.
        (64, 2.0**-24, 4096 * 64, 2.0**-6),
        (8, 2.0**-20, 1, 2.0**-24),  # The mean of one such value, and dy over 64, underflow.
    ],
)
def test_avg_pool_rounds_only_after_its_divisor(device, size, value, divisor, dy):
    def run(module, device, dtype):
        x = torch.zeros(1, 1, size, size, device=device, dtype=dtype)
        x[..., : size if value == 1 else 1, : size if value == 1 else 1] = value
        y = module.avg_pool2d(x.requires_grad_(), size, divisor_override=divisor)
        return [t.half().cpu() for t in (y, *torch.autograd.grad(y, x, torch.full_like(y, dy)))]

    found, expected = run(ours, device, torch.float16), run(F, "cpu", torch.float64)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_gradient_of_a_bias_of_one_element_is_rounded_once():
    x, w, bias = (torch.ones(dims).half().requires_grad_() for dims in ((4, 1), (2, 1), (1,)))
    dy = torch.tensor([[30000, -30000]] * 4).half()  # Each column's sum overflows.
    assert torch.autograd.grad(ours.linear(x, w, bias), bias, dy)[0].item() == 0


@pytest.mark.parametrize("dims", [(1, 2), (1, 2, 1, 1), (1, 1, 1)])
def test_batch_norm_of_one_value_for_each_channel(device, dims):
    running = {"running_mean": constant(dims[1]), "running_var": constant(dims[1]).abs()}
    parameters = {"weight": leaf(dims[1]), "bias": leaf(dims[1])}
    check(call("batch_norm", input=leaf(*dims), **running, **parameters), device, torch.float32)


@pytest.mark.parametrize("compiled", [False, True])
def test_batch_norm_gradients_use_the_statistics_that_forward_used(compiled):
    example = EXAMPLES["batch_norm"].to("cpu", torch.float64)
    leaves = [*example.leaves.values()]
    expected = torch.autograd.grad(example.forward(F.batch_norm)[0].square().sum(), leaves)
    options = {"fullgraph": True, "backend": "aot_eager", "disable": not compiled}
    (y,) = example.forward(torch.compile(ours.batch_norm, **options))
    example.replace(training=True, momentum=0.9).forward()
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), leaves), expected)


@pytest.mark.parametrize(
    ("x", "w", "bias"),
    [
        ((3, 0), (4, 0), (4,)),
        ((2, 3, 0), (4, 0), None),
        ((3, 5), (0, 5), (0,)),
        ((0, 0), (0, 0), None),
        ((3, 0), (0,), None),
        ((3, 0), (4, 0), (3, 4)),
        ((3, 5), (4, 5), (3, 4)),
        ((3, 5), (4, 5), (3, 1)),
        ((4, 5), (4, 5), (4, 1)),
        ((2, 3, 5), (4, 5), (3, 4)),
        ((2, 3, 5), (4, 5), (2, 1, 4)),
        ((3, 5), (1, 5), (3, 1)),
        ((2, 3, 5), (5,), (3,)),
        ((3, 5), (4, 5), ()),
    ],
)
def test_linear_with_no_features_or_a_bias_for_each_row(device, x, w, bias):
    def reference(input, weight, bias):
        return F.linear(input, weight) + (0 if bias is None else bias)

    bias = None if bias is None else leaf(*bias)
    check(
        call("linear", input=leaf(*x), weight=leaf(*w), bias=bias), device, torch.float32, reference
    )


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_norm_with_no_features(name):
    empty = call(name, input=leaf(3, 0), normalized_shape=[0], weight=leaf(0))
    check(empty, "cpu", torch.float32)


def test_max_pool_gives_pytorchs_index_among_nans():
    x = constant(1, 2, 4, 4)
    x[0, 0, 0, 0] = x[0, 0, 1, 0] = x[0, 1, 2, 2] = x[0, 1, 2, 3] = torch.nan
    found, expected = (module.max_pool2d(x, 2, return_indices=True) for module in (ours, F))
    torch.testing.assert_close(found, expected, equal_nan=True)


@pytest.mark.parametrize("name", KINDS)
def test_lazily_negated_views(name):
    def negated(tensor):
        lazy = torch.complex(tensor, -tensor).conj().imag
        assert lazy.is_neg()
        return lazy

    example = EXAMPLES[name].to("cpu", torch.float64)
    leaves = [*example.leaves.values()]

    def run(wrap):
        (y,) = example.replace(**{n: wrap(t) for n, t in example.leaves.items()}).forward()
        return dict(enumerate([y, *torch.autograd.grad(y, leaves, wrap(y.detach().sin()))]))

    assert_same(run(negated), run(torch.clone), torch.float64)


OTHER_KINDS = {
    "jagged": lambda x: torch.nested.as_nested_tensor(list(x), layout=torch.jagged),
    "nested": lambda x: torch.nested.as_nested_tensor(list(x)),
    "sparse": lambda x: x.to_sparse(),
    "complex": lambda x: x.to(torch.complex128),
    "conjugated": lambda x: x.to(torch.complex128).conj(),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("kind", OTHER_KINDS)
@pytest.mark.parametrize("name", LAYERS)
def test_other_kinds_of_tensor_get_our_error(name, kind):
    example = EXAMPLES[name]
    for label, tensor in example.tensors.items():
        if tensor.dim() > 1 or kind not in ("jagged", "nested"):
            with pytest.raises(hipdnn.HipdnnError, match=r"dense tensor|complex"):
                example.replace(**{label: OTHER_KINDS[kind](tensor.detach())}).forward()


@pytest.mark.parametrize(
    ("name", "option", "good", "bad"),
    [
        ("conv2d", "stride", 2, 2.0),
        ("conv2d", "stride", (2, 1), (2.0, 1)),
        ("conv2d", "groups", 1, 1.0),
        ("max_pool2d", "dilation", 1, 1.0),
        ("avg_pool2d", "divisor_override", 2, 2.0),
        ("avg_pool2d", "count_include_pad", True, 1.0),
    ],
)
def test_a_warm_cache_refuses_what_a_cold_one_does(name, option, good, bad):
    EXAMPLES[name].replace(**{option: good}).forward()
    with pytest.raises(hipdnn.InvalidGraphError, match="must be"):
        EXAMPLES[name].replace(**{option: bad}).forward()
