"""No command destroys a file, mislabels one, or drops part of one without a word."""

import json
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import hipdnn
import numpy as np
import pytest
from hipdnn.cli import _system
from pages import ROOT

from cli import call, layer, output_of, refusal, save

CPU = ("--device", "cpu")
GOLDEN = ROOT / "tests/serialization/golden"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """A bundle, an archive and a sweep, in the current folder. bench needs no peer here."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "torch", None)
    save(layer(), tmp_path, "g.json")
    np.ones((3, 4), np.float32).tofile("g.tensor1.bin")
    Path("g.meta.json").write_text("{}")
    np.savez("x.npz", x=np.ones((3, 4)))
    Path("s/golden").mkdir(parents=True)
    save(layer(), tmp_path, "s/graph.template.json")
    shutil.copy("g.tensor1.bin", "s/golden/tensor1.bin")
    Path("s/golden/tensors.dvc").write_text("listing")
    cases = [{"id": "a"}, {"id": "b", "golden": {"path": "golden/tensors.dvc"}}]
    Path("s/sweep.json").write_text(json.dumps({"cases": cases}))


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused_with_nothing_written(*arguments):
    before = snapshot()
    line = refusal(*arguments)
    assert snapshot() == before
    return line


# Each takes the graph and its options, then the output, whose usual suffix follows.
WRITERS = {
    "convert": (lambda graph, out: ["convert", *graph, out], ".bin"),
    "inspect": (lambda graph, out: ["inspect", *graph, *CPU, "--svg", out], ".svg"),
    "run": (lambda graph, out: ["run", *graph, *CPU, "--output", out], ".npz"),
    "run-inputs": (lambda graph, out: ["run", *graph, *CPU, "--save-inputs", out], ".npz"),
    "bench": (lambda graph, out: ["bench", *graph, *CPU, "--json", out], ".json"),
}
SOURCES = [
    *((["g.json"], name) for name in ("g.json", "g.tensor1.bin", "g.meta.json")),
    *(
        (["s", "--case", "a"], f"s/{name}")
        for name in (
            "sweep.json",
            "graph.template.json",
            "golden/tensor1.bin",
            "golden/tensors.dvc",
        )
    ),
]


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("link", [None, os.symlink, os.link])
def test_an_input_is_never_overwritten(writer, link):
    command, suffix = WRITERS[writer]
    for number, (graph, victim) in enumerate(SOURCES):
        output = f"s/../{victim}"
        if link:
            link(victim, output := f"link{number}{suffix}")
        assert "would overwrite the input" in refused_with_nothing_written(*command(graph, output))


@pytest.mark.parametrize("option", ["--output", "--save-inputs"])
def test_the_input_archive_is_never_overwritten(option):
    line = refused_with_nothing_written("run", "g.json", *CPU, "--input", "x.npz", option, "x.npz")
    assert "the input x.npz" in line


def test_a_kernels_source_never_overwrites_the_graph():
    arguments = "compile", "g.json", "--target", "gfx942", "--source", "kernels"
    last = Path(output_of(*arguments).splitlines()[-1])
    last.unlink()
    last.symlink_to("../g.json")
    assert "the input g.json" in refused_with_nothing_written(*arguments)


@pytest.mark.parametrize("second", ["new.npz", "s/../new.npz", "link.npz"])
def test_two_outputs_cannot_share_a_name(second):
    os.symlink("new.npz", "link.npz")
    outputs = "--output", "new.npz", "--save-inputs", second
    assert "overwrite --output" in refused_with_nothing_written("run", "g.json", *CPU, *outputs)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_read_only_output_is_kept(writer):
    command, suffix = WRITERS[writer]
    (output := Path(f"kept{suffix}")).write_text("mine")
    output.chmod(0o444)
    assert "read-only" in refused_with_nothing_written(*command(["g.json"], output))


def test_one_output_is_not_replaced_if_the_other_fails():
    command = "run", "g.json", *CPU, "--output", "x.npz", "--save-inputs"
    assert "No such file" in refused_with_nothing_written(*command, "absent/in.npz")
    output_of("run", "g.json", *CPU, "--output", "small.npz")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("small.npz"), limits[1]))
    try:
        line = refused_with_nothing_written(*command, "in.npz")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert line == "hipdnn: in.npz: File too large"


def test_a_file_that_standard_output_appends_to_keeps_its_start():
    Path("log").write_text("mine\n")
    command = [sys.executable, "-m", "hipdnn.cli", "convert", "/dev/stdin", "/dev/stdout"]
    with open("log", "a") as log:
        subprocess.run(
            [*command, "--to", "json"], input=layer().to_binary(), stdout=log, check=True
        )
    assert Path("log").read_text() == "mine\n" + layer().to_json()


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("name", ["a.onnx", "a.png"])
def test_a_name_of_another_format_is_refused(writer, name):
    assert "mislabelled" in refused_with_nothing_written(*WRITERS[writer][0](["g.json"], name))


def test_convert_says_when_it_is_told_to_use_another_formats_name():
    assert "as binary" in call("convert", "g.json", "a.json", "--to", "binary").stderr
    assert Path("a.json").read_bytes() == layer().to_binary()
    assert call("convert", "g.json", "b.bin", "--to", "binary").stderr == ""


def test_convert_names_the_keys_that_it_drops():
    document = json.loads(layer().to_json()) | {"author": "me"}
    document["tensors"][0]["_why"] = "a comment"
    Path("noted.json").write_text(json.dumps(document))
    result = call("convert", "noted.json", "a.bin")
    assert (result.exit_code, result.stderr.split(": ")[-1]) == (0, "_why, author\n")


def test_convert_names_the_tensors_that_it_drops():
    document = json.loads(layer().to_json())
    document["tensors"].append(document["tensors"][0] | {"uid": 99, "name": "spare"})
    Path("spare.json").write_text(json.dumps(document))
    result = call("convert", "spare.json", "a.bin")
    assert (result.exit_code, result.stderr.split(": ")[-1]) == (0, "uid 99\n")


def test_convert_drops_no_key_of_the_published_graphs(published_graphs):
    for path in published_graphs.glob("*.json"):
        if "template" not in path.name:
            assert call("convert", path, "a.bin").stderr == ""


@pytest.mark.parametrize("name", ["softcap.container", "softcap.plan"])
def test_a_saved_plan_is_not_dropped_silently(name):
    shutil.copy(GOLDEN / name, "c.bin")
    assert "overwrite" in refused_with_nothing_written("convert", "c.bin", "c.bin")
    for command in (["convert", "c.bin", "d.bin"], ["run", "c.bin", *CPU]):
        result = call(*command)
        assert result.exit_code == 0
        assert "saved plan is left out" in result.stderr
    assert Path("d.bin").read_bytes() == (GOLDEN / "softcap.bin").read_bytes()


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("softcap.plan", ["CPU_ENGINE, for the CPU", "softcap="]),
        ("softcap.container", ["CPU_ENGINE, for the CPU", "softcap="]),
        ("add_sm_90.plan", ["GPU_ENGINE, for sm_90", "compiled kernel", "mode=ADD"]),
    ],
)
def test_inspect_describes_a_saved_plan_on_any_device(name, facts):
    text = output_of("inspect", GOLDEN / name, *CPU)
    assert [fact for fact in facts if fact not in text] == []


def test_inspect_shows_a_plans_knobs():
    (graph := layer()).build(hipdnn.Handle("cpu"), fuse=False)
    Path("plan").write_bytes(graph.to_compiled_plan_binary())
    assert "fuse=0" in output_of("inspect", "plan", *CPU)


def test_clearing_the_cache_counts_only_what_went(monkeypatch):
    states = iter({"folder": "here", "entries": n, "bytes": n << 20} for n in (3, 1))
    monkeypatch.setattr(_system, "read_json", lambda function: next(states))
    monkeypatch.setenv("HIPDNN_CACHE_DIR", "cache")
    result = call("cache", "--clear")
    assert result.exit_code == 1
    assert "Removed 2 kernels, 2.0 MiB" in result.stdout
    assert "still holds 1 kernel" in result.stderr


@pytest.mark.parametrize("command", ["inspect", "run", "bench", "convert", "compile"])
def test_control_characters_never_reach_the_terminal(command):
    name = "a\x1b[2J\rb\nforged\x9b\u202e"
    graph = layer(names=(name, name + "w", name + "y")).set_name(name)
    graph.nodes[0].name = name
    graph.validate()
    good = graph.to_json()
    graph.nodes[0].b.set_dim([7, 5])
    unknown_key = json.loads(good)
    unknown_key["tensors"][0][name] = 1
    options = {"convert": ["a.bin"], "compile": ["--target", "gfx942", "--source", name]}
    for text in (
        good,
        graph.to_json(),
        json.dumps(unknown_key),
        json.dumps(json.loads(good) | {name: 1}),
    ):
        Path(f"{name}.json").write_text(text)
        printed = call(command, f"{name}.json", *options.get(command, CPU)).output
        assert printed.replace("\n", "").isprintable()
        assert "\nforged" not in printed
