"""Draws results as bars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import BinaryIO

from matplotlib import rc_context
from matplotlib.figure import Figure

from .._errors import InvalidGraphError, plain
from .report import Report

_FASTER, _SLOWER = "#2a7ab0", "#d1603d"


def plot(reports: Sequence[Report], file: BinaryIO, kind: str | None) -> None:
    """A panel for each report: speed over the best peer's, or time where a case has no peer."""
    tables = {plain(report.subject): report.results for report in reports if report.results}
    if not tables:
        raise InvalidGraphError("--plot has nothing to draw: these suites time no call")
    cases = {tuple(row.case for row in rows) for rows in tables.values()}
    labels = sum(max(map(len, names)) for names in cases)
    size = 1 + 0.08 * labels + 3 * len(tables), 1.3 + 0.22 * max(map(len, cases))  # In inches.
    with rc_context({"svg.fonttype": "none", "text.parse_math": False}):
        figure = Figure(figsize=size, layout="constrained")
        panels = figure.subplots(1, len(tables), sharey=len(cases) == 1, squeeze=False)
        for panel, (title, rows) in zip(panels[0], tables.items(), strict=True):
            places = range(len(rows), 0, -1)
            if all(row.peer for row in rows):
                colours = [_FASTER if row.ratio >= 1 else _SLOWER for row in rows]
                panel.barh(places, [row.ratio - 1 for row in rows], left=1, color=colours)
                panel.axvline(1, color="black", linewidth=0.8)
                panel.set(title=title, xlabel="Speed over the best peer's")
                panel.use_sticky_edges = False
            else:
                panel.barh(places, [row.milliseconds for row in rows], color=_FASTER)
                panel.set(title=title, xlabel="Milliseconds")
            panel.set_yticks(places, [row.case for row in rows])
            panel.set_ylim(0, len(rows) + 1)
        figure.savefig(file, format=kind)
