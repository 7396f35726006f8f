"""The attention graphs of upstream's own tests, which never run them, and published graph files."""

import hipdnn
import launch
import numpy as np
import pytest
from hipdnn import DataType

from attention import table
from attention.case import Case
from attention.harness import Experiment

BASE = Case("FLOAT", batch=2, heads=(4, 4, 4), seq=(128, 128), dim=(64, 64))
OPTIONALS = BASE.but(
    bias="bhqk", dropout=0.1, dropout_mask="bhqk", dropout_mask_type="FLOAT", causal=True,
    scale=0.125, left=0, right=128, bottom_right=True,
)  # fmt: skip
BACKWARD_OPTIONALS = OPTIONALS.but(
    backward=True, scalars="constant", lengths_q=(128, 90), lengths_kv=(70, 128), alibi=True,
    dropout_scales=(1 / 0.9, 0.9), extras=("dbias",), attributes={"padding_mask": True},
)  # fmt: skip
LIFTED_OPTIONALS = BACKWARD_OPTIONALS.but(left=-1, right=1, dropout_mask_type="UINT8")


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(BASE, id="SdpaFwdGraphRoundTrip"),
        pytest.param(BASE.but(extras=("stats",)), id="SdpaFwdWithStatsRoundTrip"),
        pytest.param(
            OPTIONALS.but(
                extras=("stats",),
                attributes={"implementation": hipdnn.AttentionImplementation.UNIFIED},
            ),
            id="SdpaFwdWithOptionalTensorsAndScalars",
        ),
        pytest.param(
            BASE.but(
                dtype="HALF",
                fp8_scales=True,
                extras=("amax_s", "amax_o"),
                attributes={
                    "paged_attention_max_seq_len_kv": 256,
                    "mma_core_mode": DataType.HALF,
                    "compute_data_type": DataType.HALF,
                },
            ),
            id="SdpaFwdWithFp8Tensors",
        ),
        pytest.param(table.backward(BASE), id="SdpaBwdGraphRoundTrip"),
        # These two lack only the second causal flag, for which they are refused below.
        pytest.param(BACKWARD_OPTIONALS, id="SdpaBwdWithAllOptionalTensorsAndScalars"),
        pytest.param(LIFTED_OPTIONALS, id="SdpaBwdWithAllOptionalAttributesViaCApi"),
    ],
)
@table.MORE
def test_upstream_graph_runs(engine, case):
    engine.check(case)


@pytest.mark.parametrize("case", [BACKWARD_OPTIONALS, LIFTED_OPTIONALS], ids=["lowered", "lifted"])
def test_both_causal_flags_validate_but_do_not_plan(case):
    job = Experiment(case).job
    job.attributes["causal_mask_bottom_right"] = True
    graph, _ = job.make_graph()
    graph.validate()
    with pytest.raises(hipdnn.HipdnnError, match="causal_mask_bottom_right"):
        graph.build(launch.handle_on("cpu"))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_seed_and_offset_of_any_type(engine, dtype):
    experiment = Experiment(table.DROPOUT.but(dropout_seed=(42, 7)))
    experiment.add_input("seed", np.full((1, 1, 1, 1), 42, dtype))
    experiment.add_input("offset", np.full((1, 1, 1, 1), 7, dtype))
    experiment.check(*engine.run(experiment))


def run_file(device, engine, text, inputs):
    """Inputs and outputs by tensor name."""
    graph = hipdnn.Graph.from_json(text)
    plan = graph.build(launch.handle_on(device), engine=engine)
    on_cpu = device == "cpu"
    if not on_cpu:
        inputs = {name: hipdnn.DeviceArray.from_numpy(x, device) for name, x in inputs.items()}
    results = plan(inputs)
    names = {tensor.get_name(): tensor for tensor in graph.get_tensors_by_uid().values()}
    outputs = {name: results[tensor] for name, tensor in names.items() if name not in inputs}
    return {name: x if on_cpu else x.numpy() for name, x in outputs.items()}


@pytest.mark.parametrize(
    ("file", "case", "inputs", "outputs"),
    [
        (
            "sdpa_fwd_stats_bf16.json",
            Case(heads=(4, 4, 4), seq=(256, 256), dim=(128, 128), scale=128**-0.5),
            {"Q": "q", "K": "k", "V": "v"},
            {"O": "o", "LSE": "stats"},
        ),
        (
            "sdpa_bwd_bf16.json",
            Case(backward=True, batch=1, heads=(1, 1, 1), seq=(16, 16), dim=(128, 128)),
            {"query": "q", "key": "k", "value": "v", "output": "o", "grad_output": "do"},
            {"grad_query": "dq", "grad_key": "dk", "grad_value": "dv"},
        ),
    ],
    ids=["forward", "backward"],
)
def test_published_graph_runs(engine, published_graphs, file, case, inputs, outputs):
    experiment = Experiment(case)
    arrays = {name: getattr(experiment.problem, role) for name, role in inputs.items()}
    if case.backward:
        arrays["stats"] = experiment.problem.stats[..., 0]
    with engine.may_refuse(case):
        results = engine.call(run_file, (published_graphs / file).read_text(), arrays)
    for name, role in outputs.items():
        experiment.expectation.check(role, results[name])
