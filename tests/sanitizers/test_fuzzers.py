"""Each fuzzer runs under AddressSanitizer and UndefinedBehaviorSanitizer, and finds nothing.

By default each makes a fixed number of runs from a fixed seed. With FUZZ_SECONDS it runs that long
from a random seed, and keeps what it learns in build/fuzz. Either way a finding is saved there:
run `build/address/tests/sanitizers/fuzz --NAME FILE` to repeat it, and add it to findings/NAME.
"""

import json
import os
import random
import re
import subprocess

import c_abi
import pytest

from sanitizers import HERE, ROOT, run, seeds

pytestmark = pytest.mark.full

GOLDEN = ROOT / "tests/serialization/golden"
SHORT_ROUND_RUNS = 3000


def plan_of(graph):
    return c_abi.best_plan(c_abi.Handle(), graph)


def draft_of(graph):
    """Without the dims and strides of its last tensor, which is usually a result."""
    draft = json.loads(c_abi.read_sized("hipdnnBackendGetDraft_ext", graph)[:-1])
    del draft["tensors"][-1]["dims"], draft["tensors"][-1]["strides"]
    return json.dumps(draft).encode()


# How each writes a graph as its input, and the stored files that it starts from too.
READERS = {
    "binary": (lambda graph: graph.binary(), "*.bin"),
    "json": (lambda graph: graph.json().encode(), "*.json"),
    "draft": (draft_of, "*.json"),
    "plan": (lambda graph: c_abi.saved_plan(plan_of(graph)), "*.plan"),
    "container": (lambda graph: c_abi.container(graph, plan_of(graph)), "*.container"),
}


def first_inputs(fuzzer):
    if fuzzer == "calls":
        return [random.Random(seed).randbytes(300) for seed in range(200)]
    write, pattern = READERS[fuzzer]
    drawn = (*seeds.graphs(), *seeds.hopper_graphs(), *seeds.huge_convolutions(100))
    graphs = (c_abi.from_binary(graph.to_binary()) for graph in drawn)
    return [*map(write, graphs), *(path.read_bytes() for path in GOLDEN.glob(pattern))]


def with_example_plugins(folder):
    variables = {
        "HIPDNN_HEUR_POLICY_ORDER": "example::PluginsFirst,SelectionHeuristic::StaticOrdering"
    }
    for name, variable in [("cumsum", "PLUGIN_DIR"), ("heuristic", "HEURISTIC_PLUGIN_DIR")]:
        source, plugin = ROOT / f"examples/plugin/{name}_plugin.c", folder / f"{name}.so"
        subprocess.run(
            ["cc", "-shared", "-fPIC", f"-I{ROOT / 'include'}", source, "-o", plugin], check=True
        )
        variables[f"HIPDNN_{variable}"] = str(plugin)
    return variables


@pytest.mark.parametrize("fuzzer", [*READERS, "calls"])
def test_fuzzer_finds_nothing(fuzzer, tmp_path):
    start, kept = tmp_path / "start", ROOT / "build/fuzz" / fuzzer
    start.mkdir()
    kept.mkdir(parents=True, exist_ok=True)
    for index, data in enumerate(first_inputs(fuzzer)):
        (start / str(index)).write_bytes(data)
    if seconds := os.environ.get("FUZZ_SECONDS"):
        extent = [f"-max_total_time={seconds}", kept]
    else:
        extent = [f"-runs={SHORT_ROUND_RUNS}", "-seed=1"]
    limits = [
        "-timeout=60",
        "-malloc_limit_mb=1024",
        "-rss_limit_mb=4096",
        f"-max_len={1024 if fuzzer == 'calls' else 32768}",
    ]
    findings = HERE.glob(f"findings/{fuzzer}")
    output = run(
        "address",
        "fuzz",
        f"--{fuzzer}",
        f"-artifact_prefix={kept}-",
        *limits,
        *extent,
        start,
        *findings,
        variables=with_example_plugins(tmp_path) if fuzzer == "calls" else {},
    )
    summary = re.search(r"#\d+\s+DONE\s+cov: (\d+).*", output)
    print(f"\n{fuzzer}: {summary[0]}")
    assert int(summary[1]) > 4000, "the inputs no longer get past the reader"
