"""Input just past each limit is refused cheaply, and input at the limit costs in proportion.

Each case runs in reader.py, a small process with a cap of 1 GiB. Costs are processor time, which a
busy machine changes little, and the bounds are far from what is usual.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import c_abi
import hipdnn
import pytest
from c_abi import from_json, refused

from . import graphs
from .test_bad_input import edited, repeated_node
from .test_files import GOLDEN

MIB = 1 << 20
MOST_BYTES, MOST_NODES = 64 * MIB, 65536
# A step between uids: the last two sizes of libstdc++'s hash tables on the way to the limit.
ONE_BUCKET = 42043 * 85229


def read(tmp_path, data):
    """The status and last error of loading, writing back and planning, and what they cost."""
    path = tmp_path / ("graph.json" if isinstance(data, str) else "graph.bin")
    path.write_bytes(data.encode() if isinstance(data, str) else data)
    command = [sys.executable, "-IS", Path(__file__).with_name("reader.py")]
    output = subprocess.check_output([*command, hipdnn.library_path(), path], timeout=300)
    path.unlink()
    return json.loads(output)


def graph_text(tensors, nodes, name=""):
    types = ",".join(f'"{use}_data_type":"float"' for use in ("io", "intermediate", "compute"))
    return (
        f'{{"name":"{name}",{types},"tensors":[{",".join(tensors)}],"nodes":[{",".join(nodes)}]}}'
    )


def tensor(uid, dims=(8,), strides=(1,), is_virtual=False):
    return (
        f'{{"uid":{uid},"name":"","data_type":"float","dims":{list(dims)},'
        f'"strides":{list(strides)},"virtual":{str(is_virtual).lower()}}}'
    )


def node(kind, keys):
    return f'{{"type":"{kind}Attributes","name":"","compute_data_type":"float",{keys}}}'


def negation(x, y):
    return node("Pointwise", f'"operation":"neg","in_0_tensor_uid":{x},"out_0_tensor_uid":{y}')


def custom_op(inputs, outputs, data=""):
    uids = f'"input_tensor_uids":{list(inputs)},"output_tensor_uids":{list(outputs)}'
    return node("CustomOp", f'"custom_op_id":"a.b",{uids},"data":[{data}]')


def chain(nodes, step=1):
    tensors = [tensor(i * step, is_virtual=0 < i < nodes) for i in range(nodes + 1)]
    return graph_text(tensors, [negation(i * step, (i + 1) * step) for i in range(nodes)])


def binary(text):
    return from_json(text).binary()


def fan_in(nodes):
    """One node reads the results of all the others."""
    makers = [negation(0, i) for i in range(1, nodes)]
    return graph_text(map(tensor, range(nodes + 1)), [*makers, custom_op(range(1, nodes), [nodes])])


def one_negation(**layout):
    return graph_text([tensor(0, **layout), tensor(1, **layout)], [negation(0, 1)])


def of_rank(rank):
    return one_negation(dims=[1] * rank, strides=[1] * rank)


def of_depth(depth):
    return chain(1).replace("{", '{"x":' + "[" * (depth - 1) + "]" * (depth - 1) + ",", 1)


def of_floats(count):
    """Those that each tensor spans."""
    return one_negation(dims=[2], strides=[count - 1])


def binary_of_rank_9():
    """Each list of eight ones is made to take in the eight bytes that follow it."""
    ones = (1).to_bytes(8, "little") * 8
    return binary(of_rank(8)).replace(b"\x08\0\0\0" + ones, b"\x09\0\0\0" + ones) + bytes(8)


JUST_PAST = {
    "bytes of JSON": (lambda: chain(1).ljust(MOST_BYTES + 1), "limit of 64 MiB"),
    "bytes of binary": (lambda: binary(chain(1)).ljust(MOST_BYTES + 1, b"\0"), "limit of 64 MiB"),
    "shared bytes": (lambda: repeated_node(64, MIB), "limit of 64 MiB"),
    "nodes in JSON": (lambda: chain(MOST_NODES + 1), "limit of 65536"),
    "nodes in binary": (lambda: repeated_node(MOST_NODES + 1), "limit of 65536"),
    "rank in JSON": (lambda: of_rank(9), "limit of 8"),
    "rank in binary": (binary_of_rank_9, "limit of 8"),
    "depth": (lambda: of_depth(33), "limit of 32"),
    "extent": (lambda: of_floats(2**61), "limit of int64"),
}

JUST_WITHIN = {
    "bytes of JSON": lambda: chain(1).ljust(MOST_BYTES),
    "bytes of binary": lambda: binary(chain(1)).ljust(MOST_BYTES, b"\0"),
    "rank": lambda: of_rank(8),
    "depth": lambda: of_depth(32),
    "extent": lambda: of_floats(2**61 - 1),
}


@pytest.mark.parametrize("limit", JUST_PAST)
def test_just_past_a_limit_is_refused_by_name(tmp_path, limit):
    make, words = JUST_PAST[limit]
    result = read(tmp_path, make())
    assert c_abi.STATUS_NAMES[result["status"]] == "BAD_PARAM"
    assert words in result["error"]
    assert result["seconds"] < 1


@pytest.mark.parametrize("limit", JUST_WITHIN)
def test_just_within_a_limit_is_planned(tmp_path, limit):
    assert read(tmp_path, JUST_WITHIN[limit]())["error"] == ""


def filled(item, share):
    """A graph with an unknown key that holds `item` until the text has that share of the limit."""
    count = int(share * (MOST_BYTES - 1000)) // (len(item) + 1)
    return chain(1).replace("{", '{"x":[' + f"{item}," * count + "0],", 1)


def nodes_at(share):
    return int(share * MOST_NODES)


# Each takes the share of its limit to use.
GROWING = {
    "a chain in JSON": lambda share: chain(nodes_at(share)),
    "a chain in binary": lambda share: binary(chain(nodes_at(share))),
    "uids that share a bucket": lambda share: binary(chain(nodes_at(share), ONE_BUCKET)),
    "a node with many inputs": lambda share: binary(fan_in(nodes_at(share))),
}
GROWING_SLOWLY = {
    "numbers": lambda share: filled("0", share),
    "empty objects": lambda share: filled("{}", share),
    "empty strings": lambda share: filled('""', share),
    "unknown keys": lambda share: chain(1).replace(
        "{", "{" + "".join(f'"{i}":0,' for i in range(int(share * MOST_BYTES / 12.1))), 1
    ),
    "a custom op's data": lambda share: graph_text(
        [tensor(0), tensor(1)], [custom_op([0], [1], "0," * int(share * 31.9 * MIB) + "0")]
    ),
}


@pytest.mark.parametrize(
    "make",
    [
        *(pytest.param(make, id=name) for name, make in GROWING.items()),
        *(
            pytest.param(make, id=name, marks=pytest.mark.full)
            for name, make in GROWING_SLOWLY.items()
        ),
    ],
)
def test_cost_at_a_limit_is_in_proportion(tmp_path, make):
    """Sixteen times the input would cost 256 times as much if the cost were quadratic. It can
    take twice its share of time, once it no longer fits the processor's caches."""
    small, large = read(tmp_path, make(1 / 16)), read(tmp_path, make(1))
    assert small["status"] == large["status"] == 0, large["error"]
    assert large["seconds"] < 16 * 6 * small["seconds"]
    assert large["bytes"] < 16 * 2 * small["bytes"]


def test_a_variant_pack_costs_no_more_for_uids_that_share_a_bucket():
    """A caller takes them from the graph, which may be a stranger's."""

    def seconds(step):
        start = time.process_time()
        c_abi.variant_pack(dict.fromkeys(range(0, MOST_NODES * step, step), 16))
        return time.process_time() - start

    assert seconds(ONE_BUCKET) < 10 * seconds(1)


def test_python_counts_the_nodes_before_it_looks_at_them():
    with pytest.raises(hipdnn.InvalidGraphError, match=f"limit of {MOST_NODES}"):
        hipdnn.Graph(nodes=[None] * (MOST_NODES + 1)).validate()


@pytest.mark.parametrize("name", ["softcap.plan", "softcap.container"])
def test_a_plan_has_the_same_limit_on_its_size(name):
    handle, data = c_abi.Handle(), (GOLDEN / name).read_bytes()
    c_abi.load_plan(handle, data.ljust(MOST_BYTES, b"\0"))
    with refused("BAD_PARAM", "limit of 64 MiB"):
        c_abi.load_plan(handle, data.ljust(MOST_BYTES + 1, b"\0"))


def test_a_graph_too_large_to_write_is_refused_before_it_is_all_written():
    """As text it would have 128 GiB."""
    big = c_abi.custom_op("a.b", *[c_abi.tensor(0, [1])] * 2, bytes(MIB))
    graph = c_abi.graph_of(*[big] * MOST_NODES)
    for write in (graph.binary, graph.json):
        with refused("BAD_PARAM", "limit of 64 MiB"):
            write()


def test_a_long_name_leaves_room_for_the_cause():
    document = edited("tensors.1.name", "\0" + "k" * 5000)
    document["tensors"][1]["dims"][0] = 0
    with refused("BAD_PARAM", r'"\?k+\.\.\." \(uid 1\).*must be positive'):
        from_json(document).validate()


def test_a_chain_of_ragged_offsets_ends_before_freeing_it_could_overflow_the_stack():
    def ragged(offsets):
        tensor = c_abi.open_tensor(0, [1], "INT32")
        return tensor.set("TENSOR_RAGGED_OFFSET_DESC", graphs.DESCRIPTOR, offsets).finalize()

    twice = ragged(ragged(c_abi.tensor(0, [1], "INT32")))
    with refused("BAD_PARAM", "may not be ragged"):
        ragged(twice)
