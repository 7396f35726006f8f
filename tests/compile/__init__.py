"""Saved graphs, and `hipdnn compile` run on them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import hipdnn
import pytest
from operations import nodes
from operations.case import Style


class Attention(NamedTuple):
    direction: str = "forward"
    dtype: str = "BFLOAT16"
    head_dim: int = 128
    causal: bool = True
    queries: int = 4096

    def __str__(self):
        mask = "causal" if self.causal else "full"
        return f"{self.direction}-{self.dtype}-{self.head_dim}-{mask}-{self.queries}"

    def graph(self):
        graph = hipdnn.Graph(io_data_type=hipdnn.DataType[self.dtype])
        q, o, do = (graph.tensor(dim=[4, 16, self.queries, self.head_dim]) for _ in range(3))
        k, v = (graph.tensor(dim=[4, 16, 4096, self.head_dim]) for _ in range(2))
        if self.direction == "forward":
            outputs = graph.sdpa(q, k, v, causal_mask=self.causal, generate_stats=True)
        else:
            stats = graph.tensor(dim=[4, 16, self.queries, 1], data_type=hipdnn.DataType.FLOAT)
            outputs = graph.sdpa_backward(q, k, v, o, do, stats, causal_mask=self.causal)
        for output in outputs:
            output.set_output(True)
        graph.validate()
        return graph

    def save(self, folder):
        return save(self, folder)


class Product(NamedTuple):
    call: str
    layout: str = "channels_last"  # of a convolution
    rows: int = 4096  # of a matmul

    def __str__(self):
        return f"{self.call}-{self.layout if self.call in nodes.CONVOLUTIONS else self.rows}"

    def graph(self):
        style = Style("BFLOAT16")
        if self.call == "matmul":
            case = nodes.matmul(style, self.rows, 4096, 4096)
        elif self.call == "moe":
            case = nodes.moe(style, self.rows, 2, 1024, 1024, [0, 9])
        elif self.call == "moe_backward":
            case = nodes.moe_backward(style, self.rows, 1024, 1024, [0, 9])
        else:
            style = style.but(layout=self.layout)
            case = nodes.convolution(self.call, style, [32, 128, 28, 28], 128, 3, pre=1)
        if self.call == "conv_fprop":
            nodes.then(nodes.then(case, "ADD", operand=[1, 128, 1, 1]), "RELU_FWD")
        case.graph.validate()
        return case.graph

    def save(self, folder):
        return save(self, folder)


def save(case, folder):
    path = folder / f"{case}.json"
    path.write_text(case.graph().to_json())
    return path


def hipdnn_compile(*arguments, variables=None):
    command = [sys.executable, "-m", "hipdnn.cli", "compile", *map(str, arguments)]
    environment = os.environ | {name: str(value) for name, value in (variables or {}).items()}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)


def report_of(result):
    """The engine's name, and each kernel's row of the printed table."""
    if "Install NVRTC" in result.stderr:
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")
    assert result.returncode == 0, result.stderr
    title, heading, *rows = result.stdout.splitlines()
    columns = re.split(r"\s{2,}", heading)[1:]
    assert rows
    return title.split()[0], {
        name: dict(zip(columns, map(int, values), strict=True))
        for name, *values in map(str.split, rows)
    }


def tool(name, how_to_get_it):
    folders = [os.environ["PATH"], *(str(Path(folder, "nvidia/cu13/bin")) for folder in sys.path)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found or pytest.skip(f"needs {name}: {how_to_get_it}")


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout
