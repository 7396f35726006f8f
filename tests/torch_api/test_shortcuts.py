"""A call that repeats an earlier one takes a shortcut, which must change nothing."""

import gc
import itertools
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import hipdnn
import pytest
from hipdnn._functional import cache

from .calls import EXAMPLES, KINDS, F, check, constant, leaf, ours, torch

# These import PyTorch, without which `calls` has skipped this file.
from hipdnn._functional import shortcuts, watching  # isort: skip


@pytest.fixture
def lookups(monkeypatch):
    """The options of each call that looks for its plan, and so takes no shortcut."""
    found, cached_call = [], cache.cached_call

    def spy(*key, **options):
        found.append(options)
        return cached_call(*key, **options)

    shortcuts.forget_shortcuts()
    monkeypatch.setattr(cache, "cached_call", spy)
    return found


def with_new_values(call):
    def shuffled(x):
        values = x.detach().flatten()[torch.randperm(x.numel())].view(x.shape)
        return torch.empty_like(x).copy_(values).requires_grad_(x.requires_grad)

    return call.replace(**{name: shuffled(x) for name, x in call.tensors.items()})


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("training", [False, True])
def test_a_repeated_call_is_right_on_new_tensors(device, name, training, lookups):
    torch.manual_seed(0)
    call = EXAMPLES[name]
    if not training:
        call = call.replace(**{label: x.detach() for label, x in call.tensors.items()})
    for _ in range(4):
        lookups.clear()
        found, expected = check(with_new_values(call), device, torch.float32)
    assert found["result 0"].stride() == expected["result 0"].stride()
    # A pass that first copies a weight or a gradient to channels last takes the long way.
    assert len(lookups) == (name == "conv2d") + (training and name.endswith("2d"))


def test_whatever_differs_is_noticed(device):
    x, w, b = (each.float().to(device) for each in (constant(8, 8), constant(8, 8), constant(8)))
    calls = [
        lambda m: m.linear(x, w),
        lambda m: m.linear(x, x),
        lambda m: m.linear(x, x.T),
        lambda m: m.linear(w, w),
        lambda m: m.scaled_dot_product_attention(x, w, w),
        lambda m: m.scaled_dot_product_attention(x, x, w),
        lambda m: m.scaled_dot_product_attention(x, w, x),
        lambda m: m.linear(x.T, w),
        lambda m: m.linear(x, w[:4]),
        lambda m: m.linear(x, w[4:]),
        lambda m: m.linear(x, torch._neg_view(w)),
        lambda m: m.linear(weight=x, input=w),
        lambda m: m.linear(input=x, weight=w),
        lambda m: m.linear(x.double(), w.double()),
        lambda m: torch.autocast(device, torch.bfloat16)(m.linear)(x, w),
        lambda m: torch.inference_mode()(m.linear)(x, w),
        lambda m: m.linear(x, w.detach().requires_grad_()),
        lambda m: torch.no_grad()(m.linear)(x, w.detach().requires_grad_()),
        lambda m: m.layer_norm(x, [8], b, eps=1.0),
        lambda m: m.layer_norm(x, [8], b, eps=2.0),
        lambda m: m.layer_norm(x, [8], None, b),
        lambda m: m.layer_norm(x.T, [8], b, eps=1.0),
    ]
    for call in calls * 3:
        found, expected = call(ours), call(F)
        torch.testing.assert_close(found, expected)
        assert found.requires_grad == expected.requires_grad
        assert found.is_inference() == expected.is_inference()


def test_whatever_differs_going_backward_is_noticed(device):
    def gradients(module, name, frozen, dy_of, **options):
        torch.manual_seed(0)
        dims = [(8, 8), (8, 8), (8,)] if name == "linear" else [(1, 2, 8, 8)] * 3
        inputs = [
            torch.randn(each, device=device).requires_grad_(at not in frozen)
            for at, each in enumerate(dims)
        ]
        y = getattr(module, name)(*inputs, **options)
        leaves = [x for x in inputs if x.requires_grad]
        return torch.autograd.grad(y, leaves, dy_of(torch.randn(y.shape, device=device), inputs))

    forms = [
        lambda dy, inputs: dy,
        lambda dy, inputs: dy.mT,
        lambda dy, inputs: dy[..., :1].expand_as(dy),
        lambda dy, inputs: inputs[0].detach(),
    ]
    attention = "scaled_dot_product_attention"
    calls = [
        *(("linear", frozen, {}) for frozen in [(), (0,), (1,), (0, 1), (2,)]),
        *((attention, (), options) for options in [{}, {"is_causal": True}, {"scale": 2.0}]),
        (attention, (1,), {}),
    ]
    for (name, frozen, options), form in list(itertools.product(calls, forms)) * 3:
        found, expected = (gradients(m, name, frozen, form, **options) for m in (ours, F))
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


def test_a_repeated_backward_pass_unpacks_each_saved_tensor_once(device):
    """Checkpointing refuses a second time."""
    from torch.utils.checkpoint import checkpoint

    q, k, v = (torch.randn(1, 2, 8, 8, device=device, requires_grad=True) for _ in range(3))
    do = torch.randn_like(q)
    expected = torch.autograd.grad(F.scaled_dot_product_attention(q, k, v), (q, k, v), do)
    for _ in range(3):
        o = checkpoint(ours.scaled_dot_product_attention, q, k, v, use_reentrant=False)
        torch.testing.assert_close(torch.autograd.grad(o, (q, k, v), do), expected)


def test_a_new_setting_gets_its_own_plan(device, lookups):
    x = torch.ones(1, 8, 2, 2, device=device)
    w = x.clone()
    for _ in range(3):
        ours.conv2d(x, w)
    torch.use_deterministic_algorithms(True)
    try:
        ours.conv2d(x, w)
    finally:
        torch.use_deterministic_algorithms(False)
    with torch.backends.cudnn.flags(deterministic=True):
        ours.conv2d(x, w)
    with torch.backends.cudnn.flags(allow_tf32=False):
        ours.conv2d(x, w)
    torch.set_num_threads(2)
    ours.conv2d(x, w)
    on_gpu, chosen = (
        device == "cuda",
        [(x["deterministic"], x["tf32"], x["threads"]) for x in lookups],
    )
    without_tf32 = [(False, False, 1)] if on_gpu else []
    assert chosen == [
        *[(False, on_gpu, 1)] * 2,
        *[(True, on_gpu, 1)] * 2,
        *without_tf32,
        (False, on_gpu, 2),
    ]


def test_observers_still_see_a_repeated_call():
    from torch.autograd import forward_ad
    from torch.utils.flop_counter import FlopCounterMode

    x, w = constant(2, 8), constant(4, 8)
    for _ in range(2):
        ours.linear(x, w)
    with FlopCounterMode(display=False) as counter:
        ours.linear(x, w)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        ours.linear(x, w)
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        ours.linear(forward_ad.make_dual(x, x), w)
    assert counter.get_total_flops() == 2 * 2 * 4 * 8
    assert "hipdnn::linear" in {event.name for event in profile.events()}


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_odd_tensor_after_an_ordinary_one_gets_our_error():
    x, w = torch.ones(2, 2), torch.ones(2, 2)
    for _ in range(2):
        ours.linear(x, w)
    nested = torch.nested.nested_tensor(list(w))
    for odd in (nested, w.to_sparse(), w.to_sparse_csr(), w.to_mkldnn(), w.to("meta")):
        with pytest.raises(hipdnn.HipdnnError):
            ours.linear(x, odd)


def test_each_repeat_draws_a_new_dropout_mask(device):
    q, k, v = (torch.randn(1, 2, 8, 8, device=device) for _ in range(3))
    *_, third, fourth = (ours.attention(q, k, v, dropout_p=0.5) for _ in range(4))
    assert not torch.equal(third, fourth)


def test_a_shortcut_keeps_no_tensor():
    x, w = leaf(3, 5), leaf(7, 5)
    alive = [weakref.ref(each) for each in (x, w, repeated(ours.linear, x, w))]
    del x, w
    assert [each() for each in alive] == [None] * 3


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs huge pages"
)
def test_a_large_result_on_the_cpu_asks_for_huge_pages():
    def has_advice(tensor):
        middle = tensor.data_ptr() + tensor.nbytes // 2
        maps = Path("/proc/self/smaps").read_text()
        areas = re.findall(r"^(\w+)-(\w+) .*?^VmFlags:(.*?)$", maps, re.M | re.S)
        (flags,) = (x for low, high, x in areas if int(low, 16) <= middle < int(high, 16))
        return "hg" in flags.split()

    x, w = torch.ones(4096, 8), torch.ones(4096, 8)
    first, _, repeated = (hipdnn.torch.linear(x, w) for _ in range(3))
    assert has_advice(first)
    assert has_advice(repeated)


def repeated(function, *inputs, **options):
    """A result whose node, like the call itself, takes a shortcut."""
    leaves = [x for x in inputs if x.requires_grad]
    for _ in range(3):
        y = function(*inputs, **options)
        torch.autograd.grad(y, leaves, torch.ones_like(y))
    return function(*inputs, **options)


def heads(device, count=3):
    return [torch.randn(1, 2, 8, 8, device=device, requires_grad=True) for _ in range(count)]


@pytest.mark.parametrize("mask", ["none", "learned", "boolean", "shared operands"])
def test_a_repeated_step_of_attention_looks_for_no_plan(device, mask, lookups):
    def operands():
        q, k, v, bias = heads(device, 4)
        is_seen = (bias > 0) | torch.eye(8, dtype=torch.bool, device=device)
        masks = {"none": [], "learned": [bias], "boolean": [is_seen]}
        return [q, k, v, *masks[mask]] if mask in masks else [q, k, k]

    repeated(ours.scaled_dot_product_attention, *operands())
    lookups.clear()
    inputs, do = operands(), torch.randn(1, 2, 8, 8, device=device)
    leaves = [x for x in inputs if x.requires_grad]
    found, expected = (
        torch.autograd.grad(m.scaled_dot_product_attention(*inputs), leaves, do) for m in (ours, F)
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    assert not lookups


def test_a_repeated_node_takes_a_gradient_for_either_result(device):
    def reference(q, k, v):
        scores = q @ k.mT / 8**0.5
        return scores.softmax(-1) @ v, scores.logsumexp(-1, keepdim=True)

    for used in [(0,), (1,), (0, 1)] * 3:
        inputs = heads(device)
        sides = ours.attention(*inputs, return_stats=True), reference(*inputs)
        given = [torch.randn_like(sides[0][at]) for at in used]
        found, expected = (
            torch.autograd.grad([side[at] for at in used], inputs, given, materialize_grads=True)
            for side in sides
        )
        torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("changed", range(4))
def test_a_repeated_node_notices_a_change_in_place(changed):
    inputs = heads("cpu")
    o = repeated(ours.scaled_dot_product_attention, *inputs)
    [*inputs, o][changed].detach().mul_(2)
    with pytest.raises(RuntimeError, match="inplace"):
        o.backward(torch.ones_like(o))


def test_a_repeated_node_runs_again_only_if_it_is_retained():
    x, w = leaf(3, 5), leaf(7, 5)
    y = repeated(ours.linear, x, w)
    first, second = (
        torch.autograd.grad(y, (x, w), torch.ones_like(y), retain_graph=keep)
        for keep in (True, False)
    )
    torch.testing.assert_close(first, second)
    with pytest.raises(RuntimeError, match="second time"):
        y.backward(torch.ones_like(y))


@pytest.mark.parametrize("by_hook", [False, True])
def test_a_saved_tensor_may_come_back_in_another_layout(device, by_hook):
    def by_columns(tensor):
        return tensor.detach().mT.contiguous().mT

    x, w = (torch.randn(8, 8, device=device, requires_grad=True) for _ in range(2))
    y, dy = repeated(ours.linear, x, w), torch.randn(8, 8, device=device)
    if by_hook:
        with torch.autograd.graph.saved_tensors_hooks(by_columns, lambda tensor: tensor):
            y = ours.linear(x, w)
    else:
        w.data = by_columns(w)
    torch.testing.assert_close(torch.autograd.grad(y, (x, w), dy), (dy @ w, dy.T @ x))


def test_what_begins_after_the_forward_pass_reaches_a_repeated_node(lookups):
    from torch.utils.flop_counter import FlopCounterMode

    x, w = leaf(2, 8), leaf(4, 8)
    y = repeated(ours.linear, x, w)

    def backward(**options):
        return torch.autograd.grad(y, (x, w), torch.ones_like(y), retain_graph=True, **options)

    with FlopCounterMode(display=False) as counter:
        backward()
    assert counter.get_total_flops() == 2 * 2 * 2 * 4 * 8
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        backward()
    assert "hipdnn::linear_backward" in {event.name for event in profile.events()}
    torch.set_num_threads(2)
    backward()
    assert lookups[-1]["threads"] == 2
    for _ in range(3):
        with pytest.raises(hipdnn.UnsupportedGraphError, match="second derivatives"):
            backward(create_graph=True)[0].sum().backward()


def test_a_repeated_node_remembers_whether_enable_was_in_force():
    def second_derivative(o):
        (dq,) = torch.autograd.grad(o, q, torch.ones_like(o), create_graph=True)
        return torch.autograd.grad(dq.square().sum(), q)

    q, k, v = heads("cpu")
    outside = repeated(ours.scaled_dot_product_attention, q, k, v)
    with ours.enable():
        inside = repeated(ours.scaled_dot_product_attention, q, k, v)
    expected = second_derivative((q @ k.mT / 8**0.5).softmax(-1) @ v)
    torch.testing.assert_close(second_derivative(inside), expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(hipdnn.UnsupportedGraphError, match="second derivatives"):
        second_derivative(outside)


def test_a_growing_cache_gets_a_shortcut_for_each_length(device, lookups):
    q = torch.randn(1, 2, 1, 8, device=device)
    for expected_lookups in (2, 0):
        for length in range(2, 42):
            lookups.clear()
            for _ in range(3):  # Layers.
                k, v = (torch.randn(1, 2, length, 8, device=device) for _ in range(2))
                found, expected = (m.scaled_dot_product_attention(q, k, v) for m in (ours, F))
                torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
            assert len(lookups) == expected_lookups


def test_a_call_that_never_recurs_is_not_watched(monkeypatch, lookups):
    monkeypatch.setattr(shortcuts, "watch", lambda *_: pytest.fail("watched"))
    x, w = constant(2, 8), constant(8)
    for eps in map(float, range(1, 50)):
        torch.testing.assert_close(ours.rms_norm(x, [8], w, eps), F.rms_norm(x, [8], w, eps))


def test_only_so_many_shortcuts_are_kept(monkeypatch, lookups):
    def spy(*arguments):
        result, shortcut = watching.watch(*arguments)
        alive.add(shortcut)
        return result, shortcut

    alive, x, w = weakref.WeakSet(), constant(2, 8), constant(8)
    monkeypatch.setattr(shortcuts, "watch", spy)
    for eps, _ in itertools.product(range(cache.PLAN_CACHE_SIZE + 10), range(2)):
        ours.rms_norm(x, [8], w, 1.0 + eps)
    assert 0 < len(alive) <= cache.PLAN_CACHE_SIZE


def test_threads_may_share_shortcuts_while_they_are_forgotten():
    def work(seed):
        for step in range(150):
            n = 1 + (seed + step) % 7
            x, w = (torch.full(d, 1.0 + seed, requires_grad=True) for d in [(2, 3, 4), (n, 4)])
            y = ours.linear(x, w)
            (dx,) = torch.autograd.grad(y, x, torch.ones_like(y))
            assert torch.equal(y, torch.full((2, 3, n), 4.0 * (1 + seed) ** 2))
            assert torch.equal(dx, n * x)
            if step == 30 * seed:
                shortcuts.forget_shortcuts()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_the_type_of_autocast_is_noticed(device):
    x, w = (torch.ones(4, 4, device=device, dtype=torch.bfloat16) for _ in range(2))
    for dtype in [torch.bfloat16] * 3 + [torch.float16] * 3:
        with torch.autocast(device, dtype):
            assert ours.linear(x, w).dtype is dtype


@pytest.mark.parametrize("rows", [(), (6,), (2, 3), (2, 1, 3)])
@pytest.mark.parametrize("frozen", ["x", "w", "bias"])
def test_a_linear_layer_of_any_rank_is_one_node(device, rows, frozen, lookups):
    dims = {"x": (*rows, 8), "w": (4, 8), "bias": (4,)}
    for _ in range(4):
        lookups.clear()
        inputs = [torch.randn(dims[n], device=device, requires_grad=n != frozen) for n in dims]
        leaves, dy = [x for x in inputs if x.requires_grad], torch.randn(*rows, 4, device=device)
        y, expected = ours.linear(*inputs), F.linear(*inputs)
        assert [id(node.variable) for node, _ in y.grad_fn.next_functions if node] == [
            *map(id, leaves)
        ]
        # A model may change the result in place.
        sides = [(each.mul_(2), *torch.autograd.grad(each, leaves, dy)) for each in (y, expected)]
        torch.testing.assert_close(*sides, rtol=1e-4, atol=1e-4)
    assert not lookups


LAYOUTS = {
    "contiguous": lambda x: x,
    "rows swapped": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "by columns": lambda x: x.movedim(-1, 0).contiguous().movedim(0, -1),
    "with gaps": lambda x: torch.cat([x, x], -1)[..., : x.shape[-1]],
    "repeated": lambda x: x[:1].expand_as(x),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("by_operator", [False, True])
def test_a_batched_linear_layer_takes_any_layout(device, layout, by_operator):
    linear = (lambda *each: torch.ops.hipdnn.linear(*each)[0]) if by_operator else ours.linear
    for dy_layout in [*LAYOUTS.values()] * 3:
        x, w, b, dy = (torch.randn(d, device=device) for d in [(2, 3, 8), (4, 8), (4,), (2, 3, 4)])
        inputs = [each.requires_grad_() for each in (LAYOUTS[layout](x), w, b)]
        results = linear(*inputs), F.linear(*inputs)
        sides = [(y, *torch.autograd.grad(y, inputs, dy_layout(dy))) for y in results]
        torch.testing.assert_close(*sides, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_backward_operator_of_a_batched_linear_layer_is_described_rightly(layout):
    dy, x = (LAYOUTS[layout](constant(2, 3, width)) for width in (4, 8))
    arguments = dy, x, constant(4, 8), [True] * 3
    torch.library.opcheck(torch.ops.hipdnn.linear_backward, arguments, test_utils="test_faketensor")


def test_a_list_that_the_caller_changes_is_read_again():
    x, w, stride = constant(1, 2, 8), constant(2, 2, 2), [1]
    for stride[0] in (1, 1, 1, 2, 2, 2, 1):
        torch.testing.assert_close(ours.conv1d(x, w, stride=stride), F.conv1d(x, w, stride=stride))


def test_a_repeated_step_is_freed_without_the_collector():
    inputs = heads("cpu")
    gc.disable()
    try:
        o = repeated(ours.scaled_dot_product_attention, *inputs)
        alive = [weakref.ref(each) for each in (o, o.grad_fn, *o.grad_fn.saved_tensors)]
        del o, inputs
        assert [each() for each in alive] == [None] * 7
    finally:
        gc.enable()


def test_compiled_autograd_takes_a_repeated_node():
    x, w = leaf(3, 5), leaf(7, 5)
    y = repeated(ours.linear, x, w)
    dy = torch.randn_like(y)
    with torch._dynamo.compiled_autograd._enable(torch.compile(backend="eager")):
        y.backward(dy)
    torch.testing.assert_close((x.grad, w.grad), (dy @ w, dy.T @ x))
