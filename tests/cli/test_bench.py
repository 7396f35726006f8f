"""`hipdnn bench` reports what it measured. Nothing here depends on how fast anything is."""

import dataclasses
import io
import json
import math
import sys

import hipdnn
import pytest
from hipdnn import DataType, PointwiseMode
from hipdnn._bench.contest import Contest, Options, Result, Timer
from hipdnn._bench.report import Report
from hipdnn._bench.suites import entries_of, suites_for

from cli import call, layer, output_of, refusal, save

QUICK = ("--device", "cpu", "--rounds", 2)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch", reason="needs PyTorch: pip install torch")
    threads = torch.get_num_threads()
    yield torch
    torch.set_num_threads(threads)


def results_of(tmp_path, *arguments):
    output_of("bench", *arguments, "--json", tmp_path / "out.json")
    return json.loads((tmp_path / "out.json").read_text())["results"]


@pytest.mark.parametrize(("best_counts", "ratio"), [(True, 3), (False, 2)])
def test_the_fastest_peer_counts(best_counts, ratio):
    timer = Timer(
        "", lambda calls, _: {name: call() for name, call in calls.items()}, 3, best_counts
    )
    peers = {"slow": lambda: [9, 9, 9], "fast": lambda: [4, 3, 8]}
    result = Contest("", 6e6, "GFLOP/s", lambda: [1, 2, 4], peers).run(timer)
    assert (result.peer, result.ratio, result.ratios) == ("fast", ratio, [1.5, 2, 4])
    assert result.ours == (6 if best_counts else 3)


def report_of(ratios):
    results = [Result(f"case {x}", "", "GB/s", 1, 1, "peer", x, x, [x]) for x in ratios]
    return Report("suite", results)


@pytest.mark.parametrize(
    ("usual", "outliers"),
    [
        (
            [0.78, 0.86, 0.9, 0.91, 0.92, 0.94, 0.96, 0.97, 0.98, 0.99, 1.01, 1.11, 1.25],
            [3.25, 3.61],
        ),
        ([0.9, 0.94, 0.95, 1.01, 1.03, 1.13], [3.07]),
        ([0.1, 0.98, 0.99, 1, 1.01, 1.02], []),
        ([1, 1.001, 1.002, 1.003, 1.05], []),
        ([1, 2, 4, 8, 16], []),
    ],
)
def test_a_summary_names_the_wins_that_carry_its_mean(usual, outliers, capsys):
    report, every = report_of(outliers + usual), outliers + usual
    (summary,) = report.summaries()
    assert summary.mean == pytest.approx(math.prod(every) ** (1 / len(every)))
    assert summary.mean_without_outliers == pytest.approx(math.prod(usual) ** (1 / len(usual)))
    assert summary.outliers == {f"case {x}": x for x in outliers}
    assert (summary.worst_case, summary.worst_ratio) == (f"case {usual[0]}", usual[0])
    report.print()
    last_line = capsys.readouterr().out.splitlines()[-1]
    for part in (f"all {len(every)} cases", *summary.outliers, summary.worst_case):
        assert part in last_line


def test_a_failed_case_does_not_lose_the_others(torch, tmp_path):
    (graphs := tmp_path / "graphs").mkdir()
    (graphs / "a.json").write_text("{")
    save(layer(), graphs, "b.json")
    assert "a.json" in refusal("bench", graphs, *QUICK, "--json", tmp_path / "out.json")
    saved = json.loads((tmp_path / "out.json").read_text())
    assert (len(saved["results"]), len(saved["failures"])) == (1, 1)


def test_attention_with_each_feature_passes_its_own_check(torch):
    from hipdnn._bench import attention_features as cases

    shape = dataclasses.replace(cases.FEATURE_SHAPE, batch=2, heads=2, length=128, device="cpu")
    for problem in (
        cases.Window(shape, 32),
        cases.Ragged(shape, [40, 11, 33]),
        cases.Bias(shape),
        cases.Dropout(shape),
    ):
        for backward in (False, True):
            assert problem.error(problem.ours(backward)(), backward) < problem.tolerance
    for problem in (cases.Fp8(shape, approximate=True), cases.Paged(shape, 16)):
        assert problem.error(problem.ours(False)(), False) < problem.tolerance


def test_a_graph_beside_pytorch(torch, tmp_path):
    (result,) = results_of(tmp_path, save(layer(), tmp_path), *QUICK)
    assert (result["case"], result["unit"]) == ("layer, CPU_ENGINE", "GFLOP/s")
    assert result["rate"] * result["milliseconds"] == pytest.approx(2 * 3 * 4 * 5 / 1e6)
    peer = result["peer"]
    assert (peer["name"], len(peer["ratios"])) == ("PyTorch", 2)
    assert peer["ratio"] == pytest.approx(peer["milliseconds"] / result["milliseconds"])


def test_a_graph_needs_no_peer(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (result,) = results_of(tmp_path, save(layer(), tmp_path), *QUICK)
    assert result["peer"] is None
    assert result["milliseconds"] > 0
    assert "pip install torch" in refusal("bench", "attention", *QUICK)


def test_a_node_that_pytorch_lacks_is_named(torch, tmp_path):
    graph = hipdnn.Graph(io_data_type=DataType.FLOAT)
    graph.pointwise(
        graph.tensor(dim=[8]), mode=PointwiseMode.GEN_INDEX, axis=0, name="iota"
    ).set_output(True)
    result = call("bench", save(graph, tmp_path), *QUICK)
    assert result.exit_code == 0
    assert "GB/s" in result.stdout
    assert 'no PyTorch call for pointwise "iota"' in result.stderr


def test_a_wrong_answer_is_not_timed(torch, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "clamp", lambda x, **bounds: x)
    path = save(layer(), tmp_path)
    assert "wrong answer" in refusal("bench", path, *QUICK, "--json", tmp_path / "out.json")
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.full
def test_pytorch_agrees_on_the_published_graphs(torch, published_graphs, tmp_path):
    results = results_of(tmp_path, published_graphs, *QUICK)
    with_peer = " ".join(result["case"] for result in results if result["peer"])
    for kind in ("conv_fwd", "dgrad", "matmul", "layernorm", "relu", "reduction", "sdpa_backward"):
        assert kind in with_peer


def test_a_suite_with_its_plot(torch, tmp_path):
    pytest.importorskip("matplotlib", reason="needs matplotlib: pip install matplotlib")
    plot = tmp_path / "plot.svg"
    results = results_of(tmp_path, "matmul", "--only", "128, 3072", *QUICK, "--plot", plot)
    assert len(results) == 2
    assert all(result["case"] in plot.read_text() for result in results)


@pytest.mark.filterwarnings("error:constrained_layout")
def test_a_plot_has_room_for_long_names():
    pytest.importorskip("matplotlib", reason="needs matplotlib: pip install matplotlib")
    from hipdnn._bench.plot import plot

    name, file = "a convolution of some model, " * 6, io.BytesIO()
    plot([Report("wide", [Result(name, "", "", 1, 1, "PyTorch", 2, 2)])], file, "svg")
    assert name.encode() in file.getvalue()


@pytest.mark.parametrize("device", ["cpu", "cuda:0"])
def test_every_suite_lists_its_cases_without_making_them(torch, device):
    pytest.importorskip("transformers", reason="needs Transformers: pip install transformers")
    for suite in suites_for(device):
        names = [entry.name for entry in entries_of(suite, Options(device))]
        assert len(set(names)) == len(names) > 0


def test_bad_requests_are_refused_before_anything_is_timed(torch, tmp_path):
    assert "attention, attention-backward" in refusal("bench", "atention", *QUICK)
    assert '"huge"' in refusal("bench", "matmul", "--only", "huge", *QUICK)
    assert ".svg" in refusal("bench", "matmul", "--plot", tmp_path / "plot.txt", *QUICK)
    assert "is for graphs" in refusal("bench", "matmul", "--engine", "CPU_ENGINE", *QUICK)
    assert "No such file" in refusal("bench", "matmul", "--json", tmp_path / "no/out", *QUICK)


@pytest.mark.gpu
def test_a_graph_on_a_gpu(gpu_device, tmp_path):
    results = results_of(tmp_path, save(layer(), tmp_path), "--device", gpu_device, "--rounds", 2)
    assert "layer, GPU_ENGINE" in [result["case"] for result in results]
