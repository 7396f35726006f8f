"""The values that a knob offers give the right answer, and are not ignored."""

import math

import hipdnn
import launch
import pytest
from abi.parts import recipe_of
from attention.case import Case
from attention.conftest import is_hopper
from attention.harness import Experiment as Attention
from devices import Engine
from operations import nodes
from operations.case import Style
from operations.harness import Experiment as Operation
from python.support import attention_graph, qkv

LIMIT = "global.workspace_size_limit"
MOST_TILES = 7  # of a graph's candidates, since each is a kernel to compile

EXPERIMENTS = {
    "forward": lambda: Attention(Case(batch=1, seq=(70, 150), causal=True)),
    "decoding": lambda: Attention(Case(batch=1, heads=(2, 1, 1), seq=(1, 1100))),
    "backward": lambda: Attention(Case(backward=True, batch=1, heads=(4, 1, 1), seq=(40, 130))),
    "matmul": lambda: Operation(nodes.matmul(Style("HALF"), 24, 40, 2104)),
    "filter gradient": lambda: Operation(
        nodes.convolution(
            "conv_wgrad", Style("HALF", layout="channels_last"), [2, 16, 33, 35], 16, 3
        )
    ),
    "reduction": lambda: Operation(nodes.reduction(Style(), "ADD", [3, 40_000], [3, 1])),
    "batchnorm": lambda: Operation(nodes.batchnorm(Style(layout="channels_last"), [9, 8, 200])),
    "rows": lambda: Operation(nodes.layernorm_backward(Style("HALF"), [600, 64])),
}
# A CPU sums the columns of float32 and 16-bit rows as it goes, with nothing to split.
ON_A_CPU = EXPERIMENTS | {
    "rows": lambda: Operation(nodes.layernorm_backward(Style("DOUBLE"), [600, 64])),
    "filter gradient as a GEMM": lambda: Operation(
        nodes.convolution(
            "conv_wgrad", Style("HALF", layout="channels_last"), [2, 32, 33, 35], 32, 3
        )
    ),
}


def finalized(device, engine, job):
    graph, _ = job.make_graph()
    graph.build_operation_graph(launch.handle_on(device))
    return graph, {answer.engine: answer for answer in graph.explain(launch.handle_on(device))}[
        engine
    ]


def knobs_for(device, engine, job):
    graph, answer = finalized(device, engine, job)
    return graph.get_knob_lookup_for_engine(answer.id) if answer.supported else answer.reason


def run_and_measure(device, engine, job):
    with launch.Launch(launch.handle_on(device), engine, job) as each:
        each.execute()
        kernels = recipe_of(each.graph.to_compiled_plan_binary())["kernels"] or []
        kernels = frozenset(kernel["source_hash"] for kernel in kernels)
        return each.read_all(), each.plan.workspace_size, kernels


def check_knobs(engine, name):
    """Gives each setting's workspace and kernels, and the most splits."""
    experiment = (ON_A_CPU if engine.device == "cpu" else EXPERIMENTS)[name]()
    knobs = engine.call(knobs_for, experiment.job)
    if isinstance(knobs, str):
        pytest.skip(f"left to GPU_ENGINE: {knobs}")
    most = knobs["splits"].maximum
    tiles = range(knobs["tile"].maximum + 1)
    settings = [("tile", n) for n in tiles[:: math.ceil(len(tiles) / MOST_TILES)]]
    settings += [("splits", n) for n in sorted({1, min(3, most), most})]
    settings += [("lazy", 1), (LIMIT, knobs[LIMIT].minimum)]
    workspaces, kernels = {}, {}

    def check(setting):
        experiment.job.knobs = [setting]
        memories, workspaces[setting], kernels[setting] = engine.call(
            run_and_measure, experiment.job
        )
        experiment.check(memories)

    engine.for_each(settings, check)
    assert workspaces[settings[-1]] == knobs[LIMIT].minimum <= workspaces["tile", 0]
    assert kernels["lazy", 1] <= kernels["tile", 0]
    if name in ("matmul", "forward", "backward") and engine.name == "HOPPER_ENGINE":
        assert kernels["lazy", 1] < kernels["tile", 0]
    return workspaces, kernels, most


@pytest.mark.parametrize(
    ("engine", "name"),
    [
        *(("cpu", name) for name in ON_A_CPU),
        *(pytest.param("gpu", name, marks=pytest.mark.gpu) for name in EXPERIMENTS),
        ("gfx942", "matmul"),
        pytest.param("gfx1100", "forward", marks=pytest.mark.full),
        pytest.param("gfx1201", "decoding", marks=pytest.mark.full),
        pytest.param("gfx942", "backward", marks=pytest.mark.full),
    ],
    indirect=["engine"],
)
def test_candidates_are_right(engine, name):
    workspaces, kernels, most = check_knobs(engine, name)
    if name != "forward" and (name, engine.device) != ("backward", "cpu"):
        assert workspaces["splits", 1] < workspaces["splits", most]
    if name == "forward" and engine.device == "cpu":
        assert workspaces["tile", 2] < workspaces["tile", 1]
    elif name == "forward":
        assert kernels["tile", 2] != kernels["tile", 1]


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_candidates_on_hopper_are_right(gpu_device, name):
    if not is_hopper(gpu_device):
        pytest.skip("needs a GPU of the Hopper generation")
    check_knobs(Engine("HOPPER_ENGINE", gpu_device), name)


@pytest.mark.gpu
def test_a_lazy_plan_takes_a_misaligned_pointer(gpu_device):
    torch = pytest.importorskip("torch")
    values = torch.randint(-4, 5, (2, 264 * 72 + 8), device="cuda").half()
    for start in (0, 1):
        a, b = values[:, start : start + 264 * 72].unflatten(1, (264, 72))
        assert torch.equal(hipdnn.matmul(a, b.T, lazy=True).double(), a.double() @ b.T.double())


@pytest.fixture
def graph():
    graph = attention_graph(qkv((1, 1, 300, 8)))
    graph.build_operation_graph(hipdnn.Handle("cpu"))
    return graph


def test_stepwise_calls_choose_an_engine_and_its_knobs(graph):
    (engine_id,) = graph.get_ranked_engine_ids()
    knobs = graph.get_knobs_for_engine(engine_id)
    assert knobs[1] == hipdnn.Knob("fuse", knobs[1].description, 1, 0, 1, 1, None, None, False)
    notes = graph.get_behavior_notes_for_engine(engine_id)
    assert notes == [hipdnn.BehaviorNote.SUPPORTS_EXECUTION_PLAN_SERIALIZATION]

    graph.create_execution_plan_ext(engine_id, [hipdnn.KnobSetting("tile", 3)])
    graph.check_support()
    graph.build_plans()
    chosen, handle = graph.get_workspace_size(), hipdnn.Handle("cpu")
    assert chosen == graph.build(handle, knobs={"tile": 3}).workspace_size
    assert chosen < graph.build(handle).workspace_size


def test_preferred_engine_may_be_named(graph):
    (engine_id,) = graph.get_ranked_engine_ids()
    assert graph.set_preferred_engine_id_ext("CPU_ENGINE").preferred_engine_id == engine_id
    assert graph.set_preferred_engine_id_ext("").get_preferred_engine_id_ext() is None


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"knobs": {"tile": 99}}, hipdnn.UnsupportedGraphError, '"tile" goes from 0 to'),
        ({"knobs": {LIMIT: 0}}, hipdnn.UnsupportedGraphError, "over the limit of 0"),
        ({"knobs": {"tiles": 1}}, hipdnn.InvalidGraphError, '"tiles".*tile, splits'),
        ({"knobs": {"tile": 1.0}}, hipdnn.InvalidGraphError, "not a DOUBLE"),
        ({"knobs": {"tile": 2**63}}, hipdnn.InvalidGraphError, "int64"),
        ({"knobs": {"tile": None}}, TypeError, "number or a string"),
        ({"knobs": {1: 1}}, TypeError, "name"),
        ({"knobs": {"fuse": 1}, "fuse": False}, hipdnn.InvalidGraphError, "contradicts"),
    ],
)
def test_value_that_cannot_be_honoured_is_refused(graph, options, error, cause):
    with pytest.raises(error, match=cause):
        graph.build(hipdnn.Handle("cpu"), **options)
