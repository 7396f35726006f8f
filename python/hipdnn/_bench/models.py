"""Whole models: `torch.compile(backend="hipdnn")` and `hipdnn.torch.enable()` beside PyTorch.

Compiling takes far longer than timing. So on a GPU all the models compile side by side, each in
processes of its own, and only when all are ready are they timed in turn.
"""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
import statistics
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from .._errors import ExecutionError, InvalidGraphError
from .contest import Entry, Figure, Options, Result
from .host_timers import REST_SECONDS
from .model_sides import Sides
from .model_table import CPU_MODELS, GPU_MODELS, MOST_STEPS, Model
from .worker import PROCESSES, Worker

PEERS = ("eager", "inductor", "reduce-overhead")
SIDES = ("eager", "enable", "inductor", "reduce-overhead", "hipdnn")
ROUNDS, ROUND_MILLISECONDS = 7, 30
TIMING_SECONDS = 120  # After which one round is taken to hang.

_CORES = threading.BoundedSemaphore(len(os.sched_getaffinity(0)))


class Run:
    """One model's measurements. A side that fails is reported after the others' results."""

    def __init__(self, model: Model, options: Options, first_calls: bool) -> None:
        self._model, self._options, self._first_calls = model, options, first_calls
        unfit = {"reduce-overhead": options.on_cpu, "enable": not model.architecture.has_attention}
        self._sides = [x for x in SIDES if x in (options.sides or SIDES) and not unfit.get(x)]
        self._figures: list[Figure] = []
        self._failures: dict[str, str] = {}
        self._cleanup = contextlib.ExitStack()
        self._preparing = threading.Thread(target=self._prepare, daemon=True)

    def start(self) -> None:
        if self._preparing.ident is None:
            self._deadline = time.monotonic() + self._options.limit
            self._preparing.start()

    def wait(self) -> None:
        if self._preparing.is_alive():
            self._preparing.join()

    def measurements(self, runs: Sequence[Run]) -> Iterator[Result | Figure]:
        """Times this model once none of `runs` is compiling."""
        self.start()
        for run in runs:
            run.wait()
        with self._cleanup:
            yield from self._figures
            times = self._time()
        typical: Any = min if self._options.on_cpu else statistics.median
        for side, each in times.items():
            yield Figure(str(self._model), typical(each), "ms a step", side)
        yield from self._results(times)
        if self._failures:
            raise ExecutionError("; ".join(map(": ".join, self._failures.items())))

    def _working_sides(self) -> list[str]:
        return [side for side in self._sides if side not in self._failures]

    @contextlib.contextmanager
    def _trying(self, side: str) -> Iterator[None]:
        try:
            yield
        except ExecutionError as error:
            self._failures[side] = str(error)

    def _new_worker(self, cache: str | None) -> Worker:
        options = self._options
        return Worker(functools.partial(Sides, self._model, options.device, options.seed, cache))

    def _prepare(self) -> None:
        cache = None
        if self._first_calls:
            folder = self._cleanup.enter_context(tempfile.TemporaryDirectory())
            sides = [side for side in ("inductor", "hipdnn") if side in self._sides]
            with ThreadPoolExecutor() as pool:
                list(pool.map(functools.partial(self._time_first_calls, folder), sides))
            cache = os.path.join(folder, "both")
            for each in sides:
                shutil.copytree(os.path.join(folder, each), cache, dirs_exist_ok=True)
        with _CORES:
            self._worker = self._new_worker(cache)
            self._cleanup.callback(self._worker.close)
            for side in self._working_sides():
                with self._trying(side):
                    if peak := self._worker.ask("prepare", side, deadline=self._deadline):
                        self._figures.append(Figure(str(self._model), peak / 1e9, "peak GB", side))

    def _time_first_calls(self, folder: str, side: str) -> None:
        """Each in a new process: with empty caches, and then with those that it left on disk."""
        cache = os.path.join(folder, side)
        os.mkdir(cache)
        with _CORES, self._trying(side):
            for state in ("cold", "warm"):
                with contextlib.closing(self._new_worker(cache)) as worker:
                    seconds = worker.ask("first_call", side, deadline=self._deadline)
                column = f"{side}, {state}"
                self._figures.append(Figure(str(self._model), seconds, "s, first call", column))

    def _time(self) -> dict[str, list[float]]:
        """Each side's milliseconds a step, in each round. The sides alternate."""
        steps = dict.fromkeys(self._sides, 1)
        times: dict[str, list[float]] = {side: [] for side in self._sides}
        for number in range(1 + (self._options.rounds or ROUNDS)):
            for side in self._working_sides()[:: -1 if number % 2 else 1]:
                if self._options.on_cpu:
                    time.sleep(REST_SECONDS)
                with self._trying(side):
                    deadline = time.monotonic() + TIMING_SECONDS
                    step = self._worker.ask("time", side, steps[side], deadline=deadline)
                    times[side].append(step)
                    wanted = max(round(ROUND_MILLISECONDS / step), 1 if self._options.on_cpu else 4)
                    steps[side] = min(wanted, MOST_STEPS // 2)
        # The first round only chose the number of steps.
        return {side: times[side][1:] for side in self._working_sides()}

    def _results(self, times: dict[str, list[float]]) -> Iterator[Result]:
        peers = [side for side in PEERS if side in times]
        fastest = min(peers, key=lambda side: statistics.median(times[side]), default="")
        for group, ours, peer in (
            ("compiled", "hipdnn", fastest),
            ("compiled, against eager", "hipdnn", "eager"),
            ("enable()", "enable", "eager"),
        ):
            if ours in times and peer in times:
                unit = "tokens/s" if self._model.length else "images/s"
                case = str(self._model), group, unit, self._model.items
                yield Result.of(*case, times[ours], peer, times[peer], self._options.on_cpu)


def _entries(options: Options, first_calls: bool) -> list[Entry]:
    if unknown := set(options.sides) - set(SIDES):
        raise InvalidGraphError(f"--side {min(unknown)}: it takes {', '.join(SIDES)}")
    # Importing asks whether there is a GPU. Asked through CUDA, that makes it unusable in a fork.
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
    # Not hipdnn, which would not share PyTorch's threads in a fork.
    PROCESSES.set_forkserver_preload(["torch._dynamo", "transformers.modeling_utils", "timm"])
    models = CPU_MODELS if options.on_cpu else GPU_MODELS
    runs = [Run(model, options, first_calls) for model in models.values()]
    return [
        Entry(name, functools.partial(run.measurements, runs), run.start)
        for name, run in zip(models, runs, strict=True)
    ]


def models(options: Options) -> list[Entry]:
    return _entries(options, first_calls=True)


def steps(options: Options) -> list[Entry]:
    """Leaves out the first calls, and so can use the caches of earlier runs."""
    return _entries(options, first_calls=False)
