"""The backend's CUDA graphs: they are used where they are safe, and change no result."""

import copy

import pytest

from .calls import F, torch
from .compiling import fresh_compiler  # noqa: F401

nn = torch.nn
pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("cuda", "fresh_compiler")]


@pytest.fixture
def replays(monkeypatch):
    """Grows by one at each replay of a CUDA graph."""
    seen, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: seen.append(replay(graph)))
    return seen


def small_model():
    layers = nn.Linear(16, 32), nn.BatchNorm1d(32), nn.GELU(), nn.Linear(32, 16)
    return nn.Sequential(*layers).cuda()


def batches(count, rows=8):
    return [torch.randn(rows, 16, device="cuda") for _ in range(count)]


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_results_that_the_caller_holds_are_never_overwritten(mode, replays):
    models = small_model().eval(), small_model().eval()
    compiled = [torch.compile(model, backend="hipdnn") for model in models]
    with mode():
        inputs = batches(6) + batches(6, rows=5)
        found = [[each(x) for each in compiled] for x in inputs]
        assert_close(found, [[model(x) for model in models] for x in inputs])
    assert len(replays) == 16


def test_training_with_accumulated_gradients_and_passes_out_of_order(replays):
    def train(model, forward):
        results = []
        for x in inputs[:6]:
            results.append(forward(x))
            results[-1].square().sum().backward()
        first, second = forward(inputs[6]), forward(inputs[7])
        second.sum().backward()
        third = forward(inputs[8])
        (first * third).sum().backward()
        forward(inputs[9])  # Its backward never runs.
        forward(inputs[10]).sum().backward()
        gradients = [weight.grad for weight in model.parameters()]
        return results, first, second, third, gradients[2:], [*model.buffers()]

    model, inputs = small_model(), batches(11)
    eager = copy.deepcopy(model)
    assert_close(train(model, torch.compile(model, backend="hipdnn")), train(eager, eager))
    assert len(replays) == 2 * 4 + 2 + 1 + 2


@pytest.mark.parametrize("deterministic", [False, True])
def test_results_that_only_sometimes_have_gradients(deterministic, replays, request):
    def function(x):
        y = model(x)
        return y.tanh(), 2 * y  # Backward reads the first, and not the second.

    def gradients(function, x, used):
        results = function(x)
        loss = sum(results[at].square().sum() for at in used)
        return results, [each.clone() for each in torch.autograd.grad(loss, model[3].weight)]

    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    torch.use_deterministic_algorithms(deterministic)
    model, compiled = small_model(), torch.compile(function, backend="hipdnn")
    for x, used in zip(batches(9), [(0,), (1,), (0, 1)] * 3, strict=True):
        assert_close(gradients(compiled, x, used), gradients(function, x, used))
    assert len(replays) == 2 * 7


def train_and_free(model, forward, inputs):
    """Yields each step's gradients, and then frees them."""
    for x in inputs:
        forward(x).square().sum().backward()
        yield [weight.grad for weight in model.parameters()][2:]
        model.zero_grad()


def test_gradients_are_lent_until_the_caller_keeps_one(replays):
    model, inputs = small_model(), batches(12)
    eager = copy.deepcopy(model)
    expected = list(train_and_free(eager, eager, inputs))
    steps = train_and_free(model, torch.compile(model, backend="hipdnn"), inputs)
    for wanted in expected[:4]:
        assert_close(next(steps), wanted)
    model.zero_grad()
    free = torch.cuda.memory_allocated()
    kept = next(steps)[2][1:]
    assert torch.cuda.memory_allocated() == free
    assert_close(list(steps), expected[5:])
    assert_close(kept, expected[4][2][1:])
    assert len(replays) == 2 * 10


def test_a_replay_waits_for_a_stream_that_reads_a_lent_gradient():
    model, inputs, side = small_model(), batches(6), torch.cuda.Stream()
    eager, found = copy.deepcopy(model), []
    steps = train_and_free(model, torch.compile(model, backend="hipdnn"), inputs)
    for _ in inputs:
        gradient = next(steps)[2]
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(50_000_000)
            found.append(gradient.clone())
        gradient.record_stream(side)
        del gradient
    torch.cuda.synchronize()
    assert_close(found, [each[2] for each in train_and_free(eager, eager, inputs)])


def test_a_weight_that_changes_before_backward_is_an_error():
    model = small_model()
    compiled = torch.compile(model, backend="hipdnn")
    for x in batches(4):
        compiled(x).sum().backward()
    loss = compiled(x).sum()
    with torch.no_grad():
        model[3].weight.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_retained_graph_is_not_replayed(replays):
    # A backward pass that Inductor cached for another test could not run twice.
    model = small_model().append(nn.Tanh())
    compiled = torch.compile(model, backend="hipdnn")
    for x in batches(5):
        loss = compiled(x).square().sum()
        first = torch.autograd.grad(loss, model[3].weight, retain_graph=True)
        assert_close(torch.autograd.grad(loss, model[3].weight), first)
    assert not replays


def test_each_replay_draws_new_random_numbers(replays):
    linear, (x,) = nn.Linear(16, 64).cuda().requires_grad_(False), batches(1)
    compiled = torch.compile(lambda x: F.dropout(linear(x)), backend="hipdnn")
    masks = {tuple((compiled(x) == 0).flatten().tolist()) for _ in range(6)}
    assert (len(masks), len(replays)) == (6, 4)


UNSAFE = {
    "writes its input": lambda x, w: x.add_(1) @ w,
    "returns a view of its input": lambda x, w: (x @ w, x[1:]),
    "returns two views": lambda x, w: ((y := x @ w), y[1:]),
    "waits for the GPU": lambda x, w: (x @ w).index_put((x[:, 0] > 0,), w[0]),
    "calls a solver": lambda x, w: x @ torch.linalg.inv(w),
    "computes on the host": lambda x, w: (x @ w).cpu().sin(),
}


@pytest.mark.parametrize("name", UNSAFE)
def test_what_cannot_be_replayed_is_called(name, replays):
    function, w = UNSAFE[name], 4 * torch.eye(16, device="cuda") + batches(1, 16)[0] / 4
    compiled = torch.compile(function, backend="hipdnn")
    for x in batches(5):
        other = x.clone()
        assert_close((compiled(x, w), x), (function(other, w), other))
    assert not replays
    assert torch.randn(4, device="cuda").isfinite().all()  # No capture was left open.


def test_the_option_turns_replays_off(replays):
    model = small_model().eval().requires_grad_(False)
    compiled = torch.compile(model, backend="hipdnn", options={"triton.cudagraphs": False})
    for x in batches(5):
        assert_close(compiled(x), model(x))
    assert not replays
