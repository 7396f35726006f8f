"""Random calls agree with `torch.nn.functional`, in results, gradients and memory format."""

import random

import pytest

from .calls import call, check, constant, leaf, torch

FORMATS = {4: torch.channels_last, 5: torch.channels_last_3d}


def sizes(rng, axes, low, high):
    return [rng.randint(low, high) for _ in range(axes)]


def operand(rng, *dims):
    """In either memory format, and now and then with no gradient."""
    layout = rng.choice([torch.contiguous_format, FORMATS.get(len(dims), torch.contiguous_format)])
    return leaf(*dims, memory_format=layout).requires_grad_(rng.random() < 0.85)


def maybe(rng, value):
    return value if rng.random() < 0.7 else None


def images(rng, channels, extents):
    return operand(rng, *rng.choice([[], [1], [2], [3]]), channels, *extents)


def draw_attention(rng):
    queries, keys = rng.choice([1, 7, 65, 130]), rng.choice([1, 9, 64, 140])
    heads, group, head_dim = rng.choice([1, 3]), rng.choice([1, 1, 2]), rng.choice([8, 64])
    batch = rng.choice([[2], [2], [2], [], [2, 3]])
    shared = rng.choice([batch, batch, [1] * len(batch)])

    def rows(batch, heads, length):
        if rng.random() < 0.5:
            return operand(rng, *batch, heads, length, head_dim).contiguous()
        return leaf(*batch, length, heads, head_dim).transpose(-2, -3)

    mask_dims = rng.choice([[queries, keys], [*batch, 1, 1, keys], [heads * group, queries, keys]])
    mask = rng.choice([None, None, leaf(*mask_dims), constant(*mask_dims) > -0.5])
    return call(
        "scaled_dot_product_attention",
        query=rows(batch, heads * group, queries),
        key=rows(shared, heads, keys),
        value=rows(shared, heads, keys),
        attn_mask=mask,
        is_causal=mask is None and rng.random() < 0.6,
        scale=rng.choice([None, 0.2]),
        enable_gqa=group > 1,
    )


def draw_convolution(rng, transposed=False):
    axes, groups = rng.choice([1, 2, 2, 3]), rng.choice([1, 1, 2, 3])
    inputs, outputs = rng.choice([1, 3, 8]), rng.choice([1, 2, 8])
    taps, stride, dilation = (sizes(rng, axes, 1, 3) for _ in range(3))
    options = {"stride": stride, "padding": sizes(rng, axes, 0, 2), "dilation": dilation}
    if transposed:
        weight = operand(rng, inputs * groups, outputs, *taps)
        extents = sizes(rng, axes, 5, 7)
        limits = map(max, stride, dilation)
        options["output_padding"] = [rng.randrange(limit) for limit in limits]
    else:
        weight = operand(rng, outputs * groups, inputs, *taps)
        extents = sizes(rng, axes, 7, 10)
        options |= rng.choice([{}, {}, {"padding": "valid"}, {"padding": "same", "stride": 1}])
    return call(
        f"conv{'_transpose' * transposed}{axes}d",
        input=images(rng, inputs * groups, extents),
        weight=weight,
        bias=maybe(rng, operand(rng, outputs * groups)),
        groups=groups,
        **options,
    )


def draw_linear(rng):
    inputs, outputs = rng.choice([1, 5, 64]), rng.choice([1, 7, 40])
    x = operand(rng, *sizes(rng, rng.randint(0, 3), 1, 6), inputs)
    if rng.random() < 0.15:
        return call("linear", input=x, weight=operand(rng, inputs))
    weight = rng.choice([operand(rng, outputs, inputs), operand(rng, inputs, outputs).t()])
    bias = operand(rng, *rng.choice([[outputs], [outputs], [1, outputs][x.dim() == 1 :], [1]]))
    return call("linear", input=x, weight=weight, bias=maybe(rng, bias))


def draw_row_norm(rng):
    name, shape = rng.choice(["layer_norm", "rms_norm"]), sizes(rng, rng.randint(1, 2), 3, 20)
    names = ["weight", "bias"] if name == "layer_norm" else ["weight"]
    return call(
        name,
        input=operand(rng, *sizes(rng, rng.randint(0, 2), 1, 5), *shape),
        normalized_shape=shape,
        eps=rng.choice([1e-5, 0.1]),
        **{each: maybe(rng, operand(rng, *shape)) for each in names},
    )


def draw_batch_norm(rng):
    channels, training = rng.choice([1, 3, 16]), rng.random() < 0.6
    tracked = not training or rng.random() < 0.7
    return call(
        "batch_norm",
        input=operand(rng, rng.randint(4, 6), channels, *sizes(rng, rng.randint(0, 3), 1, 5)),
        running_mean=constant(channels) if tracked else None,
        running_var=constant(channels).abs() if tracked else None,
        weight=maybe(rng, operand(rng, channels)),
        bias=maybe(rng, operand(rng, channels)),
        training=training,
        momentum=rng.choice([0.1, 0.7]),
        eps=rng.choice([1e-5, 0.1]),
    )


def draw_pooling(rng):
    kind, axes = rng.choice(["max", "avg"]), rng.randint(1, 3)
    window = sizes(rng, axes, 1, 4)
    options = {"padding": [rng.randint(0, size // 2) for size in window]}
    if rng.random() < 0.7:
        options["stride"] = sizes(rng, axes, 1, 4)
    if kind == "max":
        options["return_indices"] = rng.random() < 0.5
        options["dilation"] = [rng.randint(1, 3 if size < 3 else 1) for size in window]
    else:
        options["count_include_pad"] = rng.random() < 0.6
        options |= {"divisor_override": 5} if axes > 1 and rng.random() < 0.2 else {}
    x = images(rng, rng.choice([1, 3, 8]), sizes(rng, axes, 4, 9))
    if x.dim() == axes + 1:  # PyTorch would take [C, D, H, W] for a channels-last batch.
        x = x.contiguous()
    return call(
        f"{kind}_pool{axes}d", input=x, kernel_size=window, ceil_mode=rng.random() < 0.5, **options
    )


DRAWS = {
    "attention": draw_attention,
    "convolution": draw_convolution,
    "transposed": lambda rng: draw_convolution(rng, transposed=True),
    "linear": draw_linear,
    "row_norm": draw_row_norm,
    "batch_norm": draw_batch_norm,
    "pooling": draw_pooling,
}


def check_draw(family, seed, device, dtype):
    torch.manual_seed(seed)
    drawn = DRAWS[family](random.Random(f"{family} {seed}"))
    found, expected = check(drawn, device, dtype)
    x, y, wanted = drawn.arguments.get("input"), found["result 0"], expected["result 0"]
    if family == "batch_norm" or drawn.name.endswith("2d") and x.dim() == 4:  # noqa: RUF021
        for layout in (torch.contiguous_format, FORMATS.get(y.dim(), torch.contiguous_format)):
            is_in_layout = y.is_contiguous(memory_format=layout)
            assert is_in_layout == wanted.is_contiguous(memory_format=layout), str(drawn)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("family", DRAWS)
def test_on_the_cpu(family):
    dtypes = [torch.float64, torch.float64, torch.float32, torch.bfloat16, torch.float16]
    for seed in range(100):
        check_draw(family, seed, "cpu", dtypes[seed % len(dtypes)])


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(s, marks=pytest.mark.full) for s in range(4, 12))]
)
@pytest.mark.parametrize("family", DRAWS)
def test_on_a_gpu(cuda, family, seed):
    check_draw(family, seed, cuda, [torch.bfloat16, torch.float32, torch.float16][seed % 3])
