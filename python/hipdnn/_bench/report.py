"""Summarizes the measurements of a suite, and prints them or gives them as JSON records."""

from __future__ import annotations

import dataclasses
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from .._errors import plain
from .contest import Figure, Result

# Among ratios that barely differ, Tukey's fence alone would make an outlier of noise.
_LEAST_OUTLIER_OVER_MEDIAN = 1.25


class Summary(NamedTuple):
    """Of the ratios of one group of cases. The means are geometric."""

    group: str
    cases: int
    mean: float
    mean_without_outliers: float
    outliers: dict[str, float]
    worst_case: str
    worst_ratio: float


def high_outliers(ratios: Mapping[str, float]) -> dict[str, float]:
    """The wins that would carry a mean: those past Tukey's upper fence, on a logarithmic scale.

    They are at most a quarter of the cases. A loss is never an outlier.
    """
    if len(ratios) < 4:
        return {}
    lower, median, upper = statistics.quantiles(map(math.log, ratios.values()), method="inclusive")
    fence = max(upper + 1.5 * (upper - lower), median + math.log(_LEAST_OUTLIER_OVER_MEDIAN), 0)
    return {case: ratio for case, ratio in ratios.items() if math.log(ratio) > fence}


@dataclasses.dataclass
class Report:
    """What was measured for one suite or one path of graphs."""

    subject: str
    results: list[Result] = dataclasses.field(default_factory=list)
    figures: list[Figure] = dataclasses.field(default_factory=list)
    failures: list[str] = dataclasses.field(default_factory=list)

    def summaries(self) -> list[Summary]:
        groups: dict[str, list[Result]] = {}
        for result in self.results:
            if result.peer:
                groups.setdefault(result.group, []).append(result)
        summaries = []
        for group, results in groups.items():
            outliers = high_outliers({x.case: x.ratio for x in results})
            mean = statistics.geometric_mean(x.ratio for x in results)
            rest = statistics.geometric_mean(x.ratio for x in results if x.case not in outliers)
            worst = min(results, key=lambda x: x.ratio)
            summaries.append(
                Summary(group, len(results), mean, rest, outliers, worst.case, worst.ratio)
            )
        return summaries

    def print(self) -> None:
        console = Console(highlight=False, soft_wrap=True)
        if not console.is_terminal:
            console.width = 10_000  # A row stays on one line, so that it is valid Markdown.
        headings = [self.subject, "ms", "rate", "best peer", "peer's rate", "ratio", "range"]
        width = len(headings) if any(x.peer for x in self.results) else 3
        if self.results:
            console.print(_table(headings[:width], (_row(x)[:width] for x in self.results)))
        if rows := [[x.case, f"{x.value:.4g} {x.unit}"] for x in self.figures if not x.column]:
            console.print(_table([self.subject, "value"], rows))
        for unit in dict.fromkeys(x.unit for x in self.figures if x.column):
            console.print(_grid(unit, [x for x in self.figures if x.column and x.unit == unit]))
        for summary in self.summaries():
            if summary.cases > 1:
                console.print(Text(plain(_sentence(summary))))
        if self.failures:
            console.print(f"The failed cases are in no mean: there are {len(self.failures)}.")

    def records(self) -> dict[str, list[dict[str, Any]]]:
        parts: dict[str, Iterable[dict[str, Any]]] = {
            "results": map(_record, self.results),
            "figures": (x._asdict() for x in self.figures),
            "summaries": (x._asdict() for x in self.summaries()),
            "failures": ({"message": x} for x in self.failures),
        }
        return {key: [{"subject": self.subject, **x} for x in part] for key, part in parts.items()}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Table:
    first, *others = (Text(plain(heading)) for heading in headings)
    columns = (Column(x, justify="right", overflow="fold") for x in others)
    table = Table(Column(first, overflow="fold"), *columns, box=box.MARKDOWN)
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    return table


def _grid(unit: str, figures: Sequence[Figure]) -> Table:
    cells = {(x.case, x.column): f"{x.value:.4g}" for x in figures}
    cases, columns = dict.fromkeys(x.case for x in figures), sorted({x.column for x in figures})
    rows = ([case, *(cells.get((case, column), "") for column in columns)] for case in cases)
    return _table([unit, *columns], rows)


def _row(x: Result) -> list[str]:
    own = [x.case, f"{x.milliseconds:.4g}", f"{x.ours:.4g} {x.unit}"]
    if not x.peer:
        return own
    spread = f"{x.ratios[0]:.2f} to {x.ratios[-1]:.2f}"
    return [*own, x.peer, f"{x.theirs:.4g}", f"{x.ratio:.2f}", spread]


def _sentence(summary: Summary) -> str:
    group = f" ({summary.group})" if summary.group else ""
    text = f"Geometric mean of all {summary.cases} cases{group}: {summary.mean:.3f}. "
    if summary.outliers:
        names = "; ".join(f"{case}: {ratio:.2f}" for case, ratio in summary.outliers.items())
        text += f"Without the outliers ({names}): {summary.mean_without_outliers:.3f}. "
    else:
        text += "No outlier carries it. "
    return text + f"Worst ({summary.worst_case}): {summary.worst_ratio:.2f}."


def _record(x: Result) -> dict[str, Any]:
    own = {"case": x.case, "milliseconds": x.milliseconds, "rate": x.ours, "unit": x.unit}
    if not x.peer:
        return {**own, "peer": None}
    peer = {"name": x.peer, "milliseconds": x.peer_milliseconds, "rate": x.theirs}
    return {**own, "peer": {**peer, "ratio": x.ratio, "ratios": x.ratios}}
