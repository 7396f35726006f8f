"""The functions keep, cast and count no more than PyTorch's do, and use its number of threads."""

import subprocess
import sys
import textwrap
import weakref

import pytest

from .calls import EXAMPLES, F, assert_same, check, constant, leaf, ours, torch

GEMMS = ["linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d"]


def frozen(name, *labels):
    call = EXAMPLES[name].to("cpu", torch.float64)
    return call.replace(**{label: call.arguments[label].detach() for label in labels})


def saved_by(function):
    """The address of each storage that autograd keeps."""
    saved = {}

    def pack(tensor):
        saved[tensor.untyped_storage().data_ptr()] = tensor
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        function()
    return saved.keys()


@pytest.mark.parametrize("name", GEMMS)
@pytest.mark.parametrize("labels", [["weight"], ["input"], ["input", "weight"]], ids="+".join)
def test_only_what_the_needed_gradients_read_is_saved(device, name, labels):
    call = frozen(name, *labels)
    read = [call.arguments[label] for label in labels] if len(labels) == 1 else []
    assert saved_by(call.forward) == {each.data_ptr() for each in read}
    found, expected = check(call, device, torch.float32)
    for label in call.leaves:
        assert found[f"gradient of {label}"].stride() == expected[f"gradient of {label}"].stride()


@pytest.mark.parametrize("compiled", [False, True])
def test_the_input_of_a_frozen_layer_may_be_changed_in_place(compiled):
    x, w = leaf(2, 3, 8), constant(8, 8)

    def block(linear):
        h = x * 2
        h += linear(h, w)
        return h.square().sum()

    run = torch.compile(block, fullgraph=True, backend="aot_eager") if compiled else block
    torch.testing.assert_close(
        torch.autograd.grad(run(ours.linear), x), torch.autograd.grad(block(F.linear), x)
    )


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("name", ["linear", "conv2d"])
def test_autocast_casts_a_weight_once_in_a_region(device, name, cached):
    def run(module):
        call = EXAMPLES[name].to(device, torch.float32)
        call = call.replace(input=call.arguments["input"].bfloat16())
        with torch.autocast(device, torch.bfloat16, cache_enabled=cached):
            saved = saved_by(lambda: [call.forward(getattr(module, name)) for _ in range(4)])
            return len(saved), call.run(getattr(module, name))

    (count, found), (their_count, expected) = run(ours), run(F)
    assert count == their_count == (2 if cached else 5)
    assert_same(found, expected, torch.bfloat16)


def test_autocast_keeps_no_cast_past_its_region_or_an_update():
    x, w = torch.ones(1, 2), torch.ones(1, 2, requires_grad=True)
    with torch.autocast("cpu"):
        with torch.no_grad():
            assert ours.linear(x, w).item() == 2
        y = ours.linear(x, w)
        assert y.requires_grad
        with torch.no_grad():
            w.add_(1)
        assert ours.linear(x, w).item() == 4
    w.data.add_(1)  # Autograd does not see this one.
    with torch.autocast("cpu"):
        assert ours.linear(x, w).item() == 6
    alive = weakref.ref(w)
    del w, y
    assert alive() is None


@pytest.mark.parametrize("fused", [False, True])
def test_training_inside_one_autocast_region_sees_each_step(fused):
    x, w = torch.ones(1, 1), torch.ones(1, 1, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=1, fused=fused)
    with torch.autocast("cpu"):
        for expected in (1, 0, -1):
            optimizer.zero_grad()
            y = ours.linear(x, w)
            y.backward()
            optimizer.step()
            assert y.item() == expected


def test_autocast_under_checkpointing():
    from torch.utils.checkpoint import checkpoint

    x, w = (each.float().detach().requires_grad_() for each in (leaf(2, 8), leaf(8, 8)))

    def gradients(linear):
        with torch.autocast("cpu"):
            y = checkpoint(
                linear, checkpoint(linear, x, w, use_reentrant=False), w, use_reentrant=False
            )
        return dict(enumerate(torch.autograd.grad(y.sum(), (x, w))))

    assert_same(gradients(ours.linear), gradients(F.linear), torch.bfloat16)


@pytest.mark.parametrize("labels", [[], ["weight"], ["input"]], ids="+".join)
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        *((name, {}) for name in GEMMS),
        ("conv2d", {"groups": 2, "weight": leaf(8, 4, 2, 2)}),
        ("conv_transpose2d", {"groups": 2, "weight": leaf(8, 4, 2, 2)}),
    ],
)
def test_flops_are_counted_as_pytorchs_are(name, changes, labels):
    from torch.utils.flop_counter import FlopCounterMode

    call = EXAMPLES[name].replace(**changes)
    call = call.replace(**{label: call.arguments[label].detach() for label in labels})

    def counts(module):
        with FlopCounterMode(display=False) as counter:
            (y,) = call.forward(getattr(module, name))
            forward = counter.get_total_flops()
            torch.autograd.grad(y.sum(), [*call.leaves.values()])
        return forward, counter.get_total_flops()

    assert counts(ours) == counts(F)


def test_calls_use_pytorchs_number_of_threads(monkeypatch):
    script = """
        import os, numpy, torch, hipdnn.torch
        x = torch.from_numpy(numpy.zeros((512, 512), "f"))  # PyTorch would start threads for it.
        for threads in (1, 3):
            torch.set_num_threads(threads)
            before = len(os.listdir("/proc/self/task"))
            hipdnn.torch.linear(x, x)
            print(len(os.listdir("/proc/self/task")) - before)
    """
    monkeypatch.delenv("HIPDNN_NUM_THREADS", raising=False)
    started = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert started.split() == ["0", "2"]


def test_tensors_use_pytorchs_threads_but_arrays_and_forked_children_ours(monkeypatch):
    script = """
        import os, signal, torch, hipdnn.torch

        def print_threads_started(multiply=lambda: hipdnn.torch.linear(x, x).numpy()):
            before = len(os.listdir("/proc/self/task"))
            is_right = (multiply() == 512).all()
            print(is_right, len(os.listdir("/proc/self/task")) - before, flush=True)

        torch.set_num_threads(3)
        x = torch.ones(512, 512)
        print_threads_started()
        print_threads_started()
        print_threads_started(lambda: hipdnn.matmul(x.numpy(), x.numpy(), threads=3))
        if os.fork():
            os.wait()
        else:
            signal.alarm(60)
            print_threads_started()
            os._exit(0)
    """
    monkeypatch.delenv("HIPDNN_NUM_THREADS", raising=False)
    started = subprocess.check_output([sys.executable, "-c", textwrap.dedent(script)], text=True)
    assert started.splitlines() == ["True 0", "True 0", "True 2", "True 2"]
