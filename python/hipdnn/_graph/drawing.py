"""Draws a graph as SVG, from top to bottom.

Rows of tensors and rows of nodes alternate. An edge that skips rows goes round them, down a lane on
the right, so the drawing grows in proportion to the graph.
"""

from __future__ import annotations

import heapq
import itertools
import statistics
import textwrap
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from xml.etree import ElementTree

from .._errors import InvalidGraphError, plain
from ..ops import Operation
from ..ops.fields import Role
from ..ops.tensor import Tensor
from .lowering import sort_nodes
from .wording import settings_of, tensor_name

_CHARACTER, _LINE, _PADDING = 7.3, 16, 8  # In pixels, for a monospaced font of 12.
_ACROSS, _DOWN, _LANE = 20, 44, 10  # Between boxes, rows and lanes.
_LONGEST_LINE = 44

_INK, _FAINT = "#1f2933", "#616e7c"
_NODE, _INPUT, _OUTPUT, _VIRTUAL = "#d9e8f6", "#e3f4e1", "#fde8cf", "#ffffff"


def _text_width(text: str) -> float:
    return _CHARACTER * sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


@dataclass(eq=False)
class _Box:
    lines: list[str]
    fill: str
    row: int
    inputs: list[str] = field(default_factory=list)  # The names of a node's ports.
    outputs: list[str] = field(default_factory=list)
    left: float = 0
    top: float = 0

    def __post_init__(self) -> None:
        whole = [plain(line) for line in self.lines if line]
        self.tooltip = "\n".join(whole)
        self.lines = [x if len(x) <= _LONGEST_LINE else x[: _LONGEST_LINE - 1] + "…" for x in whole]
        ports = [side for side in (self.inputs, self.outputs) if side]
        widths = [len(side) * (max(map(_text_width, side)) + _PADDING) for side in ports]
        self.width = max([*map(_text_width, self.lines), *widths]) + 2 * _PADDING
        self.height = (len(self.lines) + len(ports)) * _LINE + _PADDING

    def x(self, port: int = 0, ports: Sequence[str] = ()) -> float:
        return self.left + self.width * (port + 0.5) / max(len(ports), 1)


class _Edge(NamedTuple):
    source: _Box
    source_port: int
    target: _Box
    target_port: int


def _tensor_box(tensor: Tensor, row: int, fill: str) -> _Box:
    value = "" if tensor.value is None else f" = {tensor.value}"
    lines = [tensor_name(tensor) + value, f"{tensor.data_type.name} {tensor.dim}"]
    return _Box(lines, _VIRTUAL if tensor.is_virtual else fill, row)


def _connect(nodes: Sequence[Operation]) -> tuple[list[_Box], list[_Edge]]:
    """Puts each node below its inputs, and each of the graph's inputs above its first reader."""
    try:
        nodes = sort_nodes(nodes)
    except InvalidGraphError:  # A drawing helps to find the cycle.
        nodes = list(nodes)
    boxes, edges = [], []
    tensors: dict[Tensor, _Box] = {}
    for node in nodes:
        inputs, outputs = list(node.ports(Role.INPUT)), list(node.ports(Role.OUTPUT))
        row = 1 + max((tensors[each].row for _, each in inputs if each in tensors), default=0)
        settings = textwrap.wrap(" ".join(map(plain, settings_of(node))), _LONGEST_LINE)
        reads, writes = ([port.name for port, _ in side] for side in (inputs, outputs))
        box = _Box([node.schema.call, node.name, *settings[:8]], _NODE, row, reads, writes)
        boxes.append(box)
        for port, (_, tensor) in enumerate(inputs):
            if tensor not in tensors:
                tensors[tensor] = _tensor_box(tensor, row - 1, _INPUT)
            edges.append(_Edge(tensors[tensor], 0, box, port))
        for port, (_, tensor) in enumerate(outputs):
            if tensor not in tensors:
                tensors[tensor] = _tensor_box(tensor, row + 1, _OUTPUT)
            edges.append(_Edge(box, port, tensors[tensor], 0))
    return [*boxes, *tensors.values()], edges


def _place(boxes: list[_Box], edges: list[_Edge]) -> tuple[float, list[float]]:
    """Centres the rows. Returns their width, and where each begins and the last one ends."""
    rows: list[list[_Box]] = [[] for _ in range(1 + max((box.row for box in boxes), default=0))]
    for box in boxes:
        rows[box.row].append(box)
    arriving = defaultdict(list)
    for edge in edges:
        arriving[edge.target].append(edge)
    widths = [sum(box.width + _ACROSS for box in row) + _ACROSS for row in rows]
    width, tops = max(widths), [float(_DOWN // 2)]

    def pull(box: _Box) -> float:
        """Where its edges come from. A box with none keeps to the right."""
        places = [e.source.x(e.source_port, e.source.outputs) for e in arriving[box]]
        return statistics.fmean(places or [width])

    for row, row_width in zip(rows, widths, strict=True):
        left = (width - row_width) / 2 + _ACROSS
        for box in sorted(row, key=pull):
            box.left, box.top = left, tops[-1]
            left += box.width + _ACROSS
        tops.append(tops[-1] + max((box.height for box in row), default=0) + _DOWN)
    return width, tops


def _route(edges: list[_Edge], width: float, tops: list[float]) -> tuple[list[str], int]:
    """The path of each edge, and the number of lanes that they take."""
    paths = []
    lanes: list[tuple[int, int]] = []  # A heap of the row at which each lane is free, and the lane.
    for source, source_port, target, target_port in sorted(edges, key=lambda e: e.source.row):
        x0, x1 = source.x(source_port, source.outputs), target.x(target_port, target.inputs)
        below, end = tops[source.row + 1] - _DOWN, target.top
        path = f"M{x0:.0f} {source.top + source.height:.0f}V{below:.0f}"
        if target.row == source.row + 1:
            middle = below + _DOWN / 2
            path += f"C{x0:.0f} {middle:.0f} {x1:.0f} {middle - 8:.0f} {x1:.0f} {end:.0f}"
        else:
            is_free = lanes and lanes[0][0] <= source.row
            lane = heapq.heappop(lanes)[1] if is_free else len(lanes)
            heapq.heappush(lanes, (target.row, lane))
            step = 3 * (lane % 4)
            path += (
                f"v{6 + step}H{width + lane * _LANE:.0f}V{end - 14 - step:.0f}H{x1:.0f}V{end:.0f}"
            )
        paths.append(path)
    return paths, len(lanes)


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: object
) -> ElementTree.Element:
    spelled = {
        name.replace("_", "-"): f"{value:.0f}" if isinstance(value, float) else str(value)
        for name, value in attributes.items()
    }
    element = ElementTree.SubElement(parent, tag, spelled)
    element.text = text
    return element


def _draw_box(svg: ElementTree.Element, box: _Box) -> None:
    group = _add(svg, "g")
    _add(group, "title", box.tooltip)
    frame = {"x": box.left, "y": box.top, "width": box.width, "height": box.height}
    rect = _add(
        group, "rect", "", rx=3 if box.fill == _NODE else 14, fill=box.fill, stroke=_FAINT, **frame
    )
    if box.fill == _VIRTUAL:
        rect.set("stroke-dasharray", "4 3")
    baselines = itertools.count(box.top + _LINE, _LINE)

    def ports(names: list[str]) -> None:
        y = next(baselines) if names else 0
        for port, name in enumerate(names):
            _add(group, "text", name, x=box.x(port, names), y=y, fill=_FAINT, font_size=10)

    ports(box.inputs)
    for number, line in enumerate(box.lines):
        weight = "normal" if number else "bold"
        _add(group, "text", line, x=box.x(), y=next(baselines), font_weight=weight)
    ports(box.outputs)


def draw(name: str, nodes: Sequence[Operation]) -> str:
    """An SVG document. The nodes need not be complete or valid, and are left as they are."""
    boxes, edges = _connect(nodes)
    width, tops = _place(boxes, edges)
    paths, lanes = _route(edges, width, tops)
    size = f"{width + lanes * _LANE:.0f}", f"{tops[-1] - _DOWN / 2:.0f}"
    svg = ElementTree.Element(
        "svg",
        {"font-family": "monospace", "font-size": "12", "text-anchor": "middle", "fill": _INK},
        xmlns="http://www.w3.org/2000/svg",
        width=size[0],
        height=size[1],
        viewBox=f"0 0 {size[0]} {size[1]}",
    )
    _add(svg, "title", plain(name))
    _add(svg, "rect", width="100%", height="100%", fill="white")
    arrow = _add(
        svg,
        "marker",
        id="hipdnn-arrow",
        markerWidth=8,
        markerHeight=8,
        refX=8,
        refY=4,
        orient="auto",
    )
    _add(arrow, "path", d="M0 1L8 4L0 7z", fill=_FAINT)
    for path in paths:
        _add(svg, "path", d=path, fill="none", stroke=_FAINT, marker_end="url(#hipdnn-arrow)")
    for box in boxes:
        _draw_box(svg, box)
    return ElementTree.tostring(svg, encoding="unicode")
