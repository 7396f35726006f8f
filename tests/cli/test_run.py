"""`hipdnn run`, on arrays that are given, and on bundles and sweeps."""

import json

import hipdnn
import ml_dtypes
import numpy as np
import pytest
from hipdnn import DataType
from hipdnn.cli._compare import error_of, tolerances

from cli import call, layer, output_of, refusal, save

X = np.arange(-6, 6, dtype=np.float32).reshape(3, 4)
W = np.arange(20, dtype=np.float32).reshape(4, 5) % 3 - 1
Y = np.maximum(X @ W, 0)
CPU = ("--device", "cpu")


def run_on(tmp_path, graph, **arrays):
    np.savez(tmp_path / "in.npz", **arrays)
    files = "--input", tmp_path / "in.npz", "--output", tmp_path / "out.npz"
    return "run", save(graph, tmp_path), *CPU, *files


@pytest.mark.parametrize(
    ("data_type", "stored"),
    [
        (DataType.FLOAT, np.float64),
        (DataType.HALF, np.int64),
        (DataType.FLOAT, ">f4"),
        (DataType.BFLOAT16, np.float32),
        (DataType.BFLOAT16, ml_dtypes.bfloat16),
    ],
)
def test_arrays_go_by_name_or_uid(tmp_path, data_type, stored):
    output_of(*run_on(tmp_path, layer(data_type), x=X.astype(stored), **{"2": W.astype(stored)}))
    with np.load(tmp_path / "out.npz") as outputs:
        assert list(outputs) == ["y"]
        assert np.array_equal(outputs["y"], Y)


@pytest.mark.parametrize(("name", "key"), [("file", "file"), ("", "3"), ("../y", "3"), ("1", "3")])
def test_an_output_whose_name_will_not_do_goes_by_uid(tmp_path, name, key):
    output_of(*run_on(tmp_path, layer(names=("x", "w", name)), x=X, w=W))
    with np.load(tmp_path / "out.npz") as outputs:
        assert np.array_equal(outputs[key], Y)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"q": X}, '"q" is not an input; those are x (uid 1), w (uid 2)'),
        ({"y": Y}, '"y" is not an input'),
        ({"x": X, "1": X}, "given twice"),
        ({"x": X.T}, "has dims [3, 4], and its array has [4, 3]"),
        ({"x": X * 1e6}, "cannot hold -6000000.0"),
        ({"x": X.astype(complex)}, "holds complex128"),
        ({"x": X.astype(object)}, "cannot be read"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(tmp_path, arrays, message):
    assert message in refusal(*run_on(tmp_path, layer(DataType.HALF), **arrays))
    assert not (tmp_path / "out.npz").exists()


def test_a_damaged_archive_is_named(tmp_path):
    arguments, path = run_on(tmp_path, layer(), x=X), tmp_path / "in.npz"
    whole = path.read_bytes()
    for damaged in (
        b"",
        whole[:100],
        whole.replace(b"shape", b"sh(pe"),
        whole.replace(X.tobytes(), bytes(48)),
    ):
        path.write_bytes(damaged)
        assert str(path) in refusal(*arguments)


def test_random_inputs_follow_the_seed_and_can_be_saved(tmp_path):
    def arrays(*options):
        files = "--save-inputs", tmp_path / "used.npz", "--output", tmp_path / "out.npz"
        output_of("run", save(layer(), tmp_path), *CPU, *files, *options)
        return dict(np.load(tmp_path / "used.npz")) | dict(np.load(tmp_path / "out.npz"))

    first = arrays()
    assert np.allclose(first["y"], np.maximum(first["x"] @ first["w"], 0), atol=1e-6)
    assert np.array_equal(arrays()["y"], first["y"])
    assert not np.array_equal(arrays("--seed", 1)["x"], first["x"])
    np.savez(tmp_path / "in.npz", x=X)
    assert np.array_equal(arrays("--input", tmp_path / "in.npz")["w"], first["w"])


def test_arrays_too_large_for_the_host_are_refused_at_once(tmp_path):
    graph = layer()
    graph.nodes[0].a.set_stride([2**45, 1])
    assert "GiB" in refusal("run", save(graph, tmp_path), *CPU)


@pytest.mark.parametrize(
    ("result", "expected", "error"),
    [
        ([1.0, 3.0], [1.0, 4.0], 0.25),
        ([np.nan, -np.inf, 2.0], [np.nan, -np.inf, 2.0], 0),
        ([np.nan, 2.0], [1.0, 2.0], np.inf),
        ([1.0, 2.0], [np.nan, 2.0], np.inf),
        ([1, 2, 3, 4], [1, 2, 3, 5], 0.25),
    ],
)
def test_the_error_of_a_result(result, expected, error):
    assert error_of(np.array(result), np.array(expected)) == error


def write_buffers(prefix, y=Y):
    for uid, array in {1: X, 2: W.T, 3: y}.items():
        array.tofile(f"{prefix}tensor{uid}.bin")


def test_a_bundle_is_compared_with_its_own_outputs(tmp_path):
    save(layer(), tmp_path, "Small.json")
    for sidecar in ("meta", "support"):
        (tmp_path / f"Small.{sidecar}.json").write_text("{}")
    write_buffers(tmp_path / "Small.")
    assert "y agrees with the bundle: error 0," in output_of("run", tmp_path, *CPU)
    write_buffers(tmp_path / "Small.", Y * 1.01)
    assert "differs from the bundle in y" in refusal("run", tmp_path / "Small.json", *CPU)
    output_of("run", tmp_path, *CPU, "--tolerance", 0.02)
    write_buffers(tmp_path / "Small.", Y[:2])
    assert "Small.tensor3.bin has 40 bytes" in refusal("run", tmp_path, *CPU)


def fp8_layer(scaled=False, b_type=DataType.FP8_E5M2):
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    a = graph.tensor(dim=[256, 128], data_type=DataType.FP8_E4M3)
    b = graph.tensor(dim=[128, 256], stride=[1, 128], data_type=b_type)
    if scaled:
        a = graph.block_scale_dequantize(a, graph.tensor(dim=[256, 1]), block_size=[1, 128])
    y = graph.pointwise(graph.matmul(a, b), mode=hipdnn.PointwiseMode.RELU_FWD).set_output(True)
    graph.validate()
    return graph, y


@pytest.mark.parametrize(
    ("options", "engine", "tolerance"),
    [
        ({}, "HOPPER_ENGINE", 4e-3),
        ({"scaled": True}, "HOPPER_ENGINE", 4e-3),
        ({"b_type": DataType.HALF}, "HOPPER_ENGINE", 1e-4),
        ({}, "GPU_ENGINE", 1e-4),
    ],
)
def test_only_hoppers_fp8_accumulators_get_a_wider_tolerance(options, engine, tolerance):
    graph, y = fp8_layer(**options)
    assert tolerances(graph, engine)[y] == tolerance


@pytest.mark.gpu
def test_a_gemm_of_fp8_passes_its_check(tmp_path, gpu_device):
    path = save(fp8_layer()[0], tmp_path)
    assert "agrees with" in output_of("run", path, "--device", gpu_device, "--check")


@pytest.fixture
def sweep(tmp_path):
    """sweep(*changes) writes a case for each, and gives the folder."""
    template = json.loads(layer().to_json())
    next(x for x in template["tensors"] if x["uid"] == 1).update(
        dims="${case.dims}", data_type="${case.data_type}"
    )
    template["nodes"][1]["inputs"]["operation"] = "${case.attributes.mode}"
    (tmp_path / "graph.template.json").write_text(json.dumps(template))
    tensors = [{"uid": 1, "dims": [3, 4], "data_type": "float"}]
    values = {"tensors": tensors, "attributes": {"mode": "relu_fwd"}}

    def write(*changes):
        cases = [{"id": f"c{n}", "values": values} | each for n, each in enumerate(changes)]
        (tmp_path / "sweep.json").write_text(json.dumps({"version": 1, "cases": cases}))
        return tmp_path

    return write


def test_a_sweep_runs_each_case(sweep, tmp_path):
    (tmp_path / "golden/c0").mkdir(parents=True)
    write_buffers(f"{tmp_path}/golden/c0/")
    patch = {"uid": 3, "set": {"name": "patched", "alignment": -1}, "remove": ["alignment"]}
    folder = sweep({"golden": {"path": "golden/c0/tensors.dvc"}}, {"tensor_patches": [patch]})
    for path in (folder, folder / "sweep.json", folder / "graph.template.json"):
        text = output_of("run", path, *CPU)
        assert all(fact in text for fact in ("y agrees with the bundle", "patched", "2 of 2"))
    assert "--case c0" in refusal("inspect", folder)
    assert "--case" in refusal("run", folder, "--output", tmp_path / "out.npz")
    assert "its cases are c0, c1" in refusal("run", folder, "--case", "c2")
    output_of("convert", folder, tmp_path / "one.bin", "--case", "c0")
    assert (tmp_path / "one.bin").read_bytes() == layer().to_binary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"values": {"dims": [3, 4], "data_type": "float", "attributes": {"mode": "neg"}}},
            "of tensor 1",
        ),
        ({"values": []}, '"values" must be an object'),
        ({"tensor_patches": [{"uid": 9}]}, "tensor 9"),
        ({"node_patches": []}, '"node_patches" is not known'),
        ({"absent_tensors": [2]}, "b_tensor_uid"),
    ],
)
def test_a_bad_case_does_not_stop_the_others(sweep, change, message):
    result = call("run", sweep(change, {}), *CPU)
    assert result.exit_code == 1
    assert "case c0" in result.stderr
    assert message in result.stderr
    assert "1 of 2 graphs passed" in result.stdout


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("gpu", marks=[pytest.mark.gpu, pytest.mark.full])]
)
@pytest.mark.uses_tools_if_present
def test_every_published_graph_runs(published_graphs, request, device):
    device = request.getfixturevalue("gpu_device") if device == "gpu" else device
    result = call("run", published_graphs, "--device", device, "--check")
    assert result.exit_code == 0, result.output
    complete = [x for x in published_graphs.glob("*.json") if "template" not in x.name]
    assert f"{len(complete)} of {len(complete)} graphs passed" in result.stdout
    assert not {"nan", "inf", "-inf"} & set(result.stdout.split())
    assert "conv_bias_relu.sweep.json" in refusal(
        "run", published_graphs / "conv_bias_relu.template.json"
    )
