"""A variant pack that gives tensors other shapes than the graph's."""

import c_abi
import numpy as np
import pytest
from c_abi import C, Handle, call, create, graph_of, refused, sdpa, tensor, virtual_tensor
from devices import Engine, SimulatedEngine

from abi import parts
from abi.parts import DESCRIPTOR
from abi.test_execution import assert_close, attention

LARGEST = [4, 2, 40, 8]


def overridable(*nodes):
    return graph_of(*nodes).set("OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT", "BOOLEAN", True)


def attention_node():
    return sdpa(*(tensor(uid, LARGEST) for uid in range(4)))


def with_overrides(pack, **lists):
    for name, values in lists.items():
        pack.set(f"VARIANT_PACK_OVERRIDE_{name.upper()}_EXT", "INT64", values)
    return pack


def run(handle, plan, arrays, overridden=None, virtual=()):
    """Runs on copies of the arrays, which give the shapes. `virtual` ones give only those."""
    shapes = {uid: arrays[uid] for uid in overridden or arrays}

    def make_pack(pointers, workspace):
        pack = parts.open_pack(pointers | dict.fromkeys(virtual))
        return with_overrides(
            pack.set("VARIANT_PACK_WORKSPACE", "VOID_PTR", workspace),
            unique_ids=list(shapes),
            lengths=[x.ndim for x in shapes.values()],
            shapes=[size for x in shapes.values() for size in x.shape],
            strides=[stride // 4 for x in shapes.values() for stride in x.strides],
        ).finalize()

    c_abi.run(handle, plan, arrays, make_pack)


def random_arrays(*shapes):
    rng = np.random.default_rng(0)
    return {uid: rng.standard_normal(shape, np.float32) for uid, shape in enumerate(shapes)}


def check_attention(device, _engine):
    handle = Handle(device)
    plan = c_abi.best_plan(handle, overridable(attention_node()))
    loaded = c_abi.load_plan(handle, c_abi.saved_plan(plan))
    assert loaded.one("EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT", "BOOLEAN")
    for batch, queries, keys in [(1, 33, 7), (3, 1, 40), (1, 33, 7), (4, 40, 40)]:
        for each in (plan, loaded):
            arrays = random_arrays(
                *([batch, 2, rows, 8] for rows in (queries, keys, keys, queries))
            )
            run(handle, each, arrays)
            assert_close(arrays[3], attention(arrays[0], arrays[1], arrays[2]))


@pytest.mark.parametrize(
    "where",
    [
        "cpu",
        pytest.param("gpu", marks=pytest.mark.gpu),
        pytest.param("gfx942", marks=pytest.mark.full),
    ],
)
def test_one_plan_runs_many_shapes(where, request, simulated):
    device = request.getfixturevalue("gpu_device") if where == "gpu" else "cpu"
    engine = simulated(SimulatedEngine, where) if where == "gfx942" else Engine(None, device)
    engine.call(check_attention)


def operation(kind, compute_type, **tensors):
    node = create(f"OPERATION_{kind}").set(compute_type, "DATA_TYPE", C["DATA_FLOAT"])
    for port, value in tensors.items():
        node.set(f"OPERATION_{kind}_{port}", DESCRIPTOR, value)
    return node


def matmul(a, b, c):
    return operation("MATMUL", "MATMUL_COMP_TYPE", ADESC=a, BDESC=b, CDESC=c).finalize()


def relu(x, y):
    node = operation("POINTWISE", "POINTWISE_MATH_PREC", IN_0_EXT=x, OUT_0_EXT=y)
    return node.set("POINTWISE_MODE", "POINTWISE_MODE", C["POINTWISE_RELU_FWD"]).finalize()


def test_virtual_tensor_follows_across_a_pointwise_node():
    x, w, y, product = (
        tensor(0, [64, 8]),
        tensor(1, [8, 8]),
        tensor(2, [64, 8]),
        virtual_tensor(3, [64, 8]),
    )
    plan = c_abi.best_plan(Handle(), overridable(matmul(x, w, product), relu(product, y)))
    arrays = random_arrays([5, 8], [8, 8], [5, 8])
    run(Handle(), plan, arrays, overridden=[0, 2])
    assert_close(arrays[2], np.maximum(arrays[0].astype(float) @ arrays[1], 0))


def test_other_virtual_tensor_needs_an_override_of_its_own():
    x, w, y = tensor(0, [64, 8]), tensor(1, [8, 8]), tensor(2, [64, 8])
    first, second = virtual_tensor(3, [64, 8]), virtual_tensor(4, [64, 8])
    graph = overridable(matmul(x, w, first), relu(first, second), matmul(second, w, y))
    plan, arrays = c_abi.best_plan(Handle(), graph), random_arrays([5, 8], [8, 8], [5, 8])
    with refused("BAD_PARAM", "variant pack's shapes.*matmul"):
        run(Handle(), plan, arrays)
    run(Handle(), plan, arrays | {3: np.empty([5, 8], np.float32)}, virtual=[3])
    assert_close(arrays[2], np.maximum(arrays[0].astype(float) @ arrays[1], 0) @ arrays[1])


@pytest.mark.parametrize(
    ("most", "rows", "depth", "columns"),
    [(880, 745, 239, 31), (35, 6, 377, 3614), (23, 1, 8, 3645), (4445, 475, 209, 157)],
)
def test_fewer_rows_run_even_if_their_blocks_are_larger(most, rows, depth, columns):
    a, b, c = tensor(0, [most, depth]), tensor(1, [depth, columns]), tensor(2, [most, columns])
    plan = c_abi.best_plan(Handle(), overridable(matmul(a, b, c)))
    arrays = random_arrays([rows, depth], [depth, columns], [rows, columns])
    arrays[0] /= np.float32(np.sqrt(depth))
    run(Handle(), plan, arrays)
    assert_close(arrays[2], arrays[0].astype(float) @ arrays[1])


def test_shapes_must_fit_the_plans_workspace():
    q, k, v, o = (tensor(uid, [1, 1, 4, 8]) for uid in range(4))
    between = virtual_tensor(4, [1, 1, 4, 8])
    plan = c_abi.best_plan(Handle(), overridable(sdpa(q, k, v, between), relu(between, o)))
    with refused("NOT_SUPPORTED", "variant pack's shapes.*workspace"):
        run(Handle(), plan, random_arrays(*[[64, 1, 64, 8]] * 4))


def test_graph_must_enable_overrides():
    plan = c_abi.best_plan(Handle(), graph_of(attention_node()))
    with refused("NOT_SUPPORTED", "IS_OVERRIDE_SHAPE_ENABLED"):
        run(Handle(), plan, random_arrays(*[LARGEST] * 4))


@pytest.mark.parametrize(
    ("uid", "dims", "strides", "cause"),
    [
        (9, [1], [1], "no tensor with uid 9"),
        (0, [8], [1], "rank 4, not 1"),
        (0, [4, 2, 40, 4], [640, 320, 8, 1], "head dim|last dim"),
        (0, [4, 2, -40, 8], [640, 320, 8, 1], "-40"),
        (0, LARGEST, [2**62, 320, 8, 1], "int64"),
        (3, LARGEST, [0, 320, 8, 1], "overlap"),
    ],
)
def test_overridden_graph_meets_every_rule_before_anything_runs(uid, dims, strides, cause):
    plan, arrays = (
        c_abi.best_plan(Handle(), overridable(attention_node())),
        random_arrays(*[LARGEST] * 4),
    )
    before = arrays[3].copy()
    workspace = np.empty(plan.one("EXECUTION_PLAN_WORKSPACE_SIZE", "INT64"), np.uint8)
    pack = parts.open_pack({key: x.ctypes.data for key, x in arrays.items()} | {9: None})
    pack.set("VARIANT_PACK_WORKSPACE", "VOID_PTR", workspace.ctypes.data)
    with_overrides(pack, unique_ids=uid, lengths=len(dims), shapes=dims, strides=strides)
    with refused("BAD_PARAM", cause):
        call("hipdnnBackendExecute", Handle(), plan, pack.finalize())
    assert np.array_equal(arrays[3], before)


SOUND = {"unique_ids": [1, 2], "lengths": [1, 2], "shapes": [3, 4, 5], "strides": [1, 5, 1]}


def test_pack_reads_back_its_overrides():
    pack = with_overrides(parts.open_pack({1: 16, 2: 32}), **SOUND).finalize()
    for name, values in SOUND.items():
        assert pack.get(f"VARIANT_PACK_OVERRIDE_{name.upper()}_EXT", "INT64", 9) == values
        with refused(parts.NULL_POINTER):
            pack.count(f"VARIANT_PACK_OVERRIDE_{name.upper()}_EXT", "INT64")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"unique_ids": [1, 1]}, "twice"),
        ({"unique_ids": [1, 7]}, "uid 7"),
        ({"unique_ids": None}, "0 uids"),
        ({"lengths": None}, "0 lengths"),
        ({"lengths": [3, 0]}, "rank 0"),
        ({"lengths": [2**63 - 1, 2**63 - 1]}, "limit of 8"),
        ({"shapes": [3, 4]}, "2 dims"),
        ({"strides": None}, "0 strides"),
    ],
)
def test_pack_whose_overrides_disagree_is_refused(change, cause):
    lists = {name: values for name, values in (SOUND | change).items() if values}
    with refused("BAD_PARAM", cause):
        with_overrides(parts.open_pack({1: 16, 2: 32}), **lists).finalize()
