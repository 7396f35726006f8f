"""The graph files that AMD and others published. tests/attention runs those of attention."""

import functools
import json
import re

import hipdnn
import pytest

from operations.case import Case, Style, strides_of
from operations.harness import check, on_devices

SMALL = [
    "batchnorm_training",
    "resample_avgpool_nested",
    "batchnorm_inference_bf16",
    "conv_dgrad",
    "layernorm",
    "matmul_batched",
    "reduction_add",
    "rmsnorm_backward",
    "conv_fwd",
    "conv_fwd_unset_compute",
]
LARGE = ["pointwise_add", "pointwise_add_short", "pointwise_relu6_short"]


def load(text):
    return Case(Style(), hipdnn.Graph.from_json(text))


def fill(template, values):
    """Replaces each "${case.path}". Inside a tensor, the entry with its uid comes first."""
    if isinstance(template, list):
        return [fill(each, values) for each in template]
    if isinstance(template, dict):
        own = next((x for x in values["tensors"] if x["uid"] == template.get("uid")), {})
        return {key: fill(each, values | own) for key, each in template.items()}
    if isinstance(template, str) and (path := re.fullmatch(r"\$\{case\.(.*)\}", template)):
        return functools.reduce(dict.get, path[1].split("."), values)
    return template


def load_template(path, values):
    return load(json.dumps(fill(json.loads(path.read_text()), values)))


def test_no_file_is_left_out(published_graphs):
    names = {path.stem for path in published_graphs.glob("*.json")}
    templates = {"conv_bias_padded.template", "conv_bias_padded.sweep", "conv_bias_relu.template"}
    assert {name for name in names if not name.startswith("sdpa")} == {*SMALL, *LARGE, *templates}


@on_devices("name", SMALL, gpu=len(SMALL), simulated=2, full=6)
def test_small_graph(engine, published_graphs, name):
    check(engine, load((published_graphs / f"{name}.json").read_text()))


@pytest.mark.full
@on_devices("name", LARGE, gpu=0, simulated=0)
def test_large_graph(engine, published_graphs, name):
    check(engine, load((published_graphs / f"{name}.json").read_text()))


@on_devices("name", ["conv_bias_padded"], gpu=1, simulated=0, full=1)
def test_sweep(engine, published_graphs, name):
    sweep = json.loads((published_graphs / f"{name}.sweep.json").read_text())
    template = published_graphs / f"{name}.template.json"
    check(engine, *(load_template(template, case["values"]) for case in sweep["cases"]))


@on_devices("data_type", ["half", "float", "bfloat16"], gpu=1, simulated=0, full=1)
def test_template_without_a_sweep(engine, published_graphs, data_type):
    """The values are ours."""
    y = [2, 24, 5, 7]
    tensors = [
        {
            "uid": uid,
            "dims": dims,
            "strides": strides_of(dims, [0, 2, 3, 1]),
            "data_type": "float" if uid in (2, 4) else data_type,
        }
        for uid, dims in enumerate([[24, 8, 3, 3], [2, 8, 9, 7], y, [1, 24, 1, 1], y, y])
    ]
    lists = {"dilation": [1, 1], "pre_padding": [1, 1], "post_padding": [1, 1], "stride": [2, 1]}
    attributes = {f"parameters__{name}": value for name, value in lists.items()}
    attributes["n1__compute_data_type"] = "float"
    values = {"io_data_type": data_type, "tensors": tensors, "attributes": attributes}
    check(engine, load_template(published_graphs / "conv_bias_relu.template.json", values))
