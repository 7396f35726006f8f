"""The same calls in Python and in C++, for each operation of the table."""

import copy
import enum
import inspect
import itertools
import json

import hipdnn
from hipdnn import DataType, Graph, Tensor, ops
from hipdnn.ops.fields import Setter
from python.nodes import VALID, indices, tensor

HEADS = (2, 4, 8, 16)
CALLS = {
    **VALID,
    "resample_fwd": VALID["resample"],
    # Without what only Python has: a default epsilon, and its syntax for slices.
    "groupnorm": {**VALID["groupnorm"], "epsilon": 1e-5},
    "slice": {"x": (2, 3, 4), "axes": [-1], "start": [1], "stop": [9], "step": [2]},
    "sdpa": {**dict.fromkeys("qkv", HEADS), "generate_stats": True, "attn_scale": 0.1},
    "sdpa_backward": {**dict.fromkeys(["q", "k", "v", "o", "do"], HEADS), "stats": (2, 4, 8, 1)},
    "custom_op": {"inputs": [tensor(2), tensor(3)], "num_outputs": 0, "custom_op_id": "acme.op"},
}
SAMPLES = {
    "BOOL": True,
    "INT32": 2,
    "INT64": 2**40 + 1,
    "FLOAT": 0.1,
    "INT32_LIST": [3, -1],
    "INT64_LIST": [2**60 + 1, -1],
    "STRING": 'acme."naïve"\t\\',
    "BYTES": b"\0\x80\xff",
}


def sample(field):
    """It is not the default. Tensors are INT32, which a grouped matmul needs to be saved."""
    if field.kind.name.startswith("TENSOR"):
        return indices(2, 3) if field.kind.name == "TENSOR" else [indices(2), indices(3)]
    return list(field.enum)[-1] if field.enum else SAMPLES[field.kind.name]


def setters_of(operation, with_extensions):
    for name, _ in inspect.getmembers(operation, lambda member: isinstance(member, Setter)):
        node = getattr(operation(), name)(...)
        for field in operation.fields():
            if getattr(node, field.name) is ... and (with_extensions or not field.extension):
                yield name.removeprefix("set_"), sample(field)


def cases():
    """By name, an operation and its method's keywords.

    One has its results inferred. The others set every field, so they can be saved but not run.
    """
    found = {}
    for operation in ops.OPERATIONS:
        call = operation.schema.call
        found[f"{call}-inferred"] = operation, CALLS[call]
        kinds = {"fields": False, "extensions": True}
        for kind, with_extensions in kinds.items():
            if any(field.extension == with_extensions for field in operation.fields()):
                keywords = CALLS[call] | dict(setters_of(operation, with_extensions))
                found[f"{call}-{kind}"] = operation, keywords
    return found


def fresh(value):
    if isinstance(value, list):
        return list(map(fresh, value))
    return tensor(*value) if isinstance(value, tuple) else copy.copy(value)


def in_python(operation, keywords):
    graph = hipdnn.Graph(name="walk", io_data_type=DataType.HALF)
    results = getattr(graph, operation.schema.call)(**{k: fresh(v) for k, v in keywords.items()})
    for uid, result in enumerate([results] if isinstance(results, Tensor) else results, 100):
        if result is not None:
            result.set_uid(uid)
    return graph


def expression(value):
    if isinstance(value, Tensor):
        return f"packed({expression(value.dim)}, {expression(value.data_type)})"
    if isinstance(value, list | bytes):
        return "{" + ", ".join(map(expression, value)) + "}"
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}::{value.name}"
    return "nullptr" if value is None else json.dumps(value, ensure_ascii=False)


def in_cpp(operation, keywords):
    """Tensors that Python takes before the attributes are arguments. The rest go to setters."""
    values = {name: expression(fresh(value)) for name, value in keywords.items()}
    if isinstance(keywords.get("epsilon"), float):
        values["epsilon"] = f"Graph::tensor({keywords['epsilon']}f)"
    _, *parameters = inspect.signature(getattr(Graph, operation.schema.call)).parameters.values()
    arguments = [
        values.pop(each.name, "nullptr")
        for each in itertools.takewhile(lambda each: each.name != "attributes", parameters)
        if "Tensor" in each.annotation or each.name == "num_outputs"
    ]
    setters = "".join(f".set_{name}({value})" for name, value in values.items())
    return f"graph.{operation.schema.call}({', '.join(arguments)}, {operation.__name__}(){setters})"


def source():
    lines = ["inline void add_node(Graph& graph, const std::string& name) {"]
    for name, case in cases().items():
        lines.append(f'  if (name == "{name}") number_results({in_cpp(*case)});')
    return "\n".join([*lines, "}", ""])
