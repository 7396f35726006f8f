"""Calls the `hipdnn` command in this process, on graphs that the tests save."""

import hipdnn
from hipdnn import DataType, PointwiseMode
from hipdnn.cli import app
from typer.testing import CliRunner


def call(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def output_of(*arguments):
    result = call(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def refusal(*arguments):
    """The one line that the command fails with."""
    result = call(*arguments)
    assert result.exit_code == 1, result.output
    (line,) = result.stderr.splitlines()
    assert line.startswith("hipdnn: ")
    return line


def layer(data_type=DataType.FLOAT, names=("x", "w", "y")):
    """y = relu(x w), with uids 1, 2 and 3. w lies column by column."""
    graph = hipdnn.Graph(name="layer", io_data_type=data_type)
    x = graph.tensor(dim=[3, 4], name=names[0], uid=1)
    w = graph.tensor(dim=[4, 5], stride=[1, 4], name=names[1], uid=2)
    y = graph.pointwise(graph.matmul(x, w).set_uid(4), mode=PointwiseMode.RELU_FWD)
    y.set_output(True).set_name(names[2]).set_uid(3)
    return graph


def save(graph, folder, name="graph.json"):
    (folder / name).write_text(graph.to_json(), encoding="utf-8")
    return folder / name
