"""`hipdnn info`, `inspect`, `convert` and `cache`, and what all commands do with files."""

import itertools
import os
import resource
import subprocess
import sys
from xml.etree import ElementTree

import hipdnn
import pytest
from hipdnn import DataType, PointwiseMode
from runtime import wheel_nvrtc

from cli import call, layer, output_of, refusal, save

SVG = "{http://www.w3.org/2000/svg}"


def texts_of(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")]


def test_info_names_what_is_missing_and_its_fix(tmp_path):
    variables = {"HIPDNN_NVRTC_LIBRARY": "/absent", "HIPDNN_NUM_THREADS": "3"}
    variables |= {"HIPDNN_CACHE_DIR": str(tmp_path / "cache"), "HIPDNN_DEVICE": "cpu"}
    command = [sys.executable, "-m", "hipdnn.cli", "info"]
    text = subprocess.check_output(command, env=os.environ | variables, text=True)
    present, missing = text.split("\nMissing\n")
    for fact in (hipdnn.__version__, "3 threads; the default", "CPU_ENGINE", str(tmp_path)):
        assert fact in present
    assert "Install NVRTC with `pip install" in missing


@pytest.mark.gpu
def test_info_lists_a_gpu(gpu_device):
    assert f"runs on {gpu_device}" in output_of("info")


def test_the_cache_is_measured_and_cleared(tmp_path, monkeypatch):
    if not wheel_nvrtc():
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")
    folder = tmp_path / "cache"
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(folder))
    assert "0 kernels" in output_of("cache")
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    graph.pointwise(graph.tensor(dim=[8]), mode=PointwiseMode.NEG).set_output(True)
    output_of("compile", save(graph, tmp_path), "--target", "sm_80")
    kernels = len(list(folder.glob("*/binary")))
    assert kernels
    (folder / "notes.txt").write_text("mine")
    (next(folder.glob("*/binary")).parent / "stray").touch()
    assert f"{kernels} kernel" in output_of("cache")
    assert f"Removed {kernels} kernel" in output_of("cache", "--clear")
    assert [path.name for path in folder.iterdir()] == ["notes.txt"]


def test_inspect_lists_nodes_tensors_and_answers(tmp_path):
    lines = [
        line.split()
        for line in output_of("inspect", save(layer(), tmp_path), "--device", "cpu").splitlines()
    ]
    assert ["reads", "a=x,", "b=w"] in lines
    assert ["with", "mode=RELU_FWD"] in lines
    assert ["2", "w", "input", "FLOAT", "[4,", "5]", "[1,", "4]"] in lines
    assert ["CPU_ENGINE:", "yes"] in lines
    assert ["GPU_ENGINE:", "no,"] in [line[:2] for line in lines]


def test_an_invalid_graph_is_shown_before_it_is_refused(tmp_path):
    graph = layer()
    graph.validate()
    graph.nodes[0].b.set_dim([7, 5])
    result = call("inspect", save(graph, tmp_path), "--svg", tmp_path / "graph.svg")
    assert result.exit_code == 1
    assert "[7, 5]" in result.stdout
    assert "matmul" in result.stderr
    assert "FLOAT [7, 5]" in texts_of((tmp_path / "graph.svg").read_text())


def test_names_stay_plain_text(tmp_path):
    names = ("</text><script>&", "\x1b[2J[red]\n\u202e", "$\\frac$ 名")
    path = save(layer(names=names), tmp_path)
    printed = output_of("inspect", path, "--svg", tmp_path / "graph.svg") + output_of(
        "run", path, "--device", "cpu"
    )
    drawn = texts_of((tmp_path / "graph.svg").read_bytes())
    for spelled in (names[0], r"\x1b[2J[red]\n\u202e", names[2]):
        assert spelled in printed
        assert spelled in drawn
    assert printed.replace("\n", "").isprintable()


def test_a_notebook_draws_an_unfinished_graph_and_leaves_it_alone():
    graph = hipdnn.Graph()
    assert graph._repr_svg_() is None
    y = x = graph.tensor(dim=[2, 2], name="x")
    for _ in range(3):
        y = graph.pointwise(graph.matmul(y, graph.tensor(dim=[2, 2])), x, mode=PointwiseMode.ADD)
    svg = graph._repr_svg_()
    assert (y.uid, y.dim) == (None, [])
    assert texts_of(svg).count("matmul") == 3
    assert svg.count("marker-end") == 6 * 3

    root = ElementTree.fromstring(svg)
    boxes = [
        [float(rect.get(name)) for name in ("x", "y", "width", "height")]
        for rect in root.findall(f"{SVG}g/{SVG}rect")
    ]
    assert len(boxes) == 6 + 10
    assert all(
        x + w <= float(root.get("width")) and y + h <= float(root.get("height"))
        for x, y, w, h in boxes
    )
    for (x0, y0, w0, h0), (x1, y1, w1, h1) in itertools.combinations(boxes, 2):
        assert x0 + w0 < x1 or x1 + w1 < x0 or y0 + h0 < y1 or y1 + h1 < y0


def test_convert_goes_both_ways(tmp_path):
    graph = layer()
    output_of("convert", save(graph, tmp_path), tmp_path / "graph.bin")
    assert (tmp_path / "graph.bin").read_bytes() == graph.to_binary()
    output_of("convert", tmp_path / "graph.bin", tmp_path / "back.JSON")
    output_of("convert", tmp_path / "graph.bin", tmp_path / "back.txt", "--to", "json")
    for name in ("back.JSON", "back.txt"):
        assert (tmp_path / name).read_text() == graph.to_json()


def test_an_output_keeps_its_link_and_its_mode(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(0o600)
    link.symlink_to(real)
    output_of("convert", save(layer(), tmp_path), link)
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (layer().to_binary(), 0o600)


def test_a_write_that_fails_leaves_the_old_file(tmp_path):
    source, old = save(layer(), tmp_path), tmp_path / "old.json"
    old.write_text("old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        line = refusal("convert", source, old)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line == f"hipdnn: {old}: File too large"
    assert old.read_text() == "old"
    assert sorted(tmp_path.iterdir()) == [source, old]


@pytest.mark.parametrize("command", ["inspect", "run", "bench"])
@pytest.mark.parametrize("contents", [None, b"", b'{"nodes": [', b"\x10\0\0\0garbage"])
def test_a_bad_file_is_named_in_one_line(tmp_path, command, contents):
    path = tmp_path / "bad.json"
    if contents is not None:
        path.write_bytes(contents)
    if command == "bench":
        pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    assert str(path) in refusal(command, path, "--device", "cpu")


@pytest.mark.parametrize(
    ("prefix", "encoding", "cause"),
    [("// mine\n", "utf-8", "not valid JSON"), ("", "utf-16", "UTF-16")],
)
def test_text_is_not_taken_for_a_damaged_binary(tmp_path, prefix, encoding, cause):
    (tmp_path / "graph").write_text(prefix + layer().to_json(), encoding)
    assert cause in refusal("inspect", tmp_path / "graph")


def test_other_failures_are_one_line(tmp_path):
    path = save(layer(), tmp_path)
    assert 'unknown device "tpu"' in refusal("run", path, "--device", "tpu")
    assert f"{tmp_path}/no/out: No such file" in refusal("convert", path, tmp_path / "no/out")
    assert "Is a directory" in refusal("convert", path, tmp_path)
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    (y,) = graph.custom_op([graph.tensor(dim=[8])], 1, custom_op_id="elsewhere.blur")
    y.set_dim([8]).set_stride([1]).set_output(True)
    line = refusal("run", save(graph, tmp_path), "--device", "cpu")
    assert "GPU_ENGINE" in line
    assert "elsewhere.blur" in line
