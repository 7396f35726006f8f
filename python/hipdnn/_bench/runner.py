"""Measures the entries of suites on one device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rich import progress
from rich.console import Console

import hipdnn

from .._errors import plain
from .contest import Call, Entry, Figure, Options, Result, Timer
from .host_timers import CLOCK
from .report import Report
from .saved_graphs import back_to_back
from .suites import prepare_pytorch

_COMPILING_THREADS = 12  # Each holds one case's arrays on the GPU.


class Runner:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.why_no_pytorch = prepare_pytorch(options.device)
        self._versions = {"hipdnn": hipdnn.__version__}
        self._model = ""
        if self.why_no_pytorch:
            self._timer = back_to_back(hipdnn.Handle(options.device))
            return
        import torch

        from .gpu_timers import EVENTS

        torch.manual_seed(options.seed)
        self._versions["PyTorch"] = str(torch.__version__)
        if options.on_cpu:
            self._timer = CLOCK
            capability = torch.backends.cpu.get_cpu_capability()
            self._model = f"{capability}, {torch.get_num_threads()} threads"
        else:
            self._timer, self._model = EVENTS, torch.cuda.get_device_name()
            self._versions["MIOpen" if torch.version.hip else "cuDNN"] = str(
                torch.backends.cudnn.version()
            )

    def setting(self) -> dict[str, Any]:
        """Where and how the cases are timed."""
        timer = self._with_rounds(self._timer)
        where = {"device": self._options.device, "model": self._model, "versions": self._versions}
        return where | {"method": timer.method, "rounds": timer.rounds}

    def heading(self) -> str:
        timer = self._with_rounds(self._timer)
        programs = ", ".join(f"{name} {version}" for name, version in self._versions.items())
        method = f"{timer.method}, of {timer.rounds} rounds"
        return "; ".join(filter(None, (self._options.device, self._model, programs, method)))

    def measure(self, subject: str, entries: Sequence[Entry]) -> Report:
        """Goes on after a case fails, so that the measurements so far are not lost."""
        report = Report(subject)
        if not self._options.on_cpu:
            with ThreadPoolExecutor(_COMPILING_THREADS) as pool:
                list(pool.map(self._compile, [x.compile for x in entries if x.compile]))
        for entry in _with_progress(entries):
            try:
                for each in self._measurements(entry):
                    if isinstance(each, Figure):
                        report.figures.append(each)
                    else:
                        report.results.append(each)
            except Exception as error:  # PyTorch and its compiler raise errors of every type.
                report.failures.append(f"{entry.name}: {str(error) or repr(error)}")
        return report

    def _compile(self, compile: Call) -> None:
        import torch

        torch.cuda.set_device(int(self._options.device.partition(":")[2]))
        torch.cuda.synchronize()  # Gives this thread the GPU's context.
        with contextlib.suppress(Exception):  # It is reported when the case is measured.
            compile()
        torch.cuda.synchronize()

    def _measurements(self, entry: Entry) -> Iterator[Result | Figure]:
        for each in entry.contests():
            if isinstance(each, Result | Figure):
                yield each
            else:
                timer = self._with_rounds(each.timer or self._timer)
                yield each.run(timer)

    def _with_rounds(self, timer: Timer) -> Timer:
        return timer._replace(rounds=self._options.rounds or timer.rounds)


def _with_progress(entries: Sequence[Entry]) -> Iterator[Entry]:
    console = Console(stderr=True)
    columns = (
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
    )
    # With no thread of its own to redraw it, the bar takes no time from a measurement.
    with progress.Progress(
        *columns,
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        task = bar.add_task("", total=len(entries))
        for done, entry in enumerate(entries):
            bar.update(task, completed=done, description=plain(entry.name), refresh=True)
            yield entry
