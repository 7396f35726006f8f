"""Runs one model in each of several ways, which we call its sides. It needs a process to itself."""

from __future__ import annotations

import contextlib
import functools
import os
import time
import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch._inductor.config
import transformers

import hipdnn
import hipdnn.torch

from .contest import require_right
from .model_table import Forward, Model

_COMPILERS: dict[str, dict[str, str]] = {
    "inductor": {},
    "reduce-overhead": {"mode": "reduce-overhead"},
    "hipdnn": {"backend": "hipdnn"},
}
_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "HIPDNN_CACHE_DIR", "CUDA_CACHE_PATH")
_WARM_UP_STEPS = 3  # CUDA graphs are captured in these.
# Against float32, our sides may err this many times as much as eager PyTorch does, plus the floor.
_ERROR_OVER_EAGERS, _ERROR_FLOOR = 3, 1e-3


class Sides:
    def __init__(self, model: Model, device: str, seed: int, cache: str | None) -> None:
        """`cache` is a folder for all that is compiled, in place of the usual ones."""
        if cache:
            os.environ.update({name: os.path.join(cache, name) for name in _CACHES})
        warnings.simplefilter("ignore")
        transformers.logging.set_verbosity_error()
        torch._inductor.config.compile_threads = 1  # The other models' processes fill the cores.
        torch.backends.cudnn.benchmark = True
        self._on_gpu = device != "cpu"
        if self._on_gpu:
            torch.cuda.set_device(int(device.partition(":")[2]))
        else:
            torch.set_num_threads(hipdnn.get_num_threads())
        self._load = functools.partial(model.load, "cuda" if self._on_gpu else "cpu", seed)
        self._workload = self._load()
        self._workload.rewind()
        self._forwards: dict[str, Forward] = {}
        self._loaded_bytes = self._held_bytes()

    def first_call(self, side: str) -> float:
        """The seconds of a side's first step, which compiles."""
        start, model = time.perf_counter(), self._workload.model
        compiled = side in _COMPILERS
        self._forwards[side] = torch.compile(model, **_COMPILERS[side]) if compiled else model
        self._run(side, 1)
        return time.perf_counter() - start

    def prepare(self, side: str) -> int:
        """Compiles a side and checks our answers. Returns its peak bytes on a GPU, with weights."""
        expected, eager_errors = self._reference
        others_bytes = self._held_bytes() - self._loaded_bytes
        self.first_call(side)
        self._held_bytes()  # Forgets what the first call took to try out kernels.
        self._run(side, _WARM_UP_STEPS)
        peak = torch.cuda.max_memory_reserved() - others_bytes if self._on_gpu else 0
        # Leaving out a peer for its errors would flatter us.
        errors = _errors(self._answer(side), expected) if side in ("hipdnn", "enable") else []
        for what, error, eagers in zip(("output", "gradients"), errors, eager_errors, strict=False):
            require_right(f"the {what}", error, _ERROR_OVER_EAGERS * eagers + _ERROR_FLOOR)
        self._held_bytes()
        return peak

    def time(self, side: str, steps: int) -> float:
        """The milliseconds of a step, by the host's clock."""
        self._workload.rewind()
        if self._on_gpu:
            self._run(side, 1)
        return self._run(side, steps)

    def _run(self, side: str, steps: int) -> float:
        step, forward = self._workload.step, self._forwards[side]
        with _context(side):
            start = time.perf_counter()
            for _ in range(steps):
                step(forward)
            if self._on_gpu:
                torch.cuda.synchronize()
            return 1e3 * (time.perf_counter() - start) / steps

    def _answer(self, side: str) -> list[torch.Tensor]:
        self._workload.rewind()
        with _context(side):
            return self._workload.step(self._forwards.get(side, self._workload.model))

    @functools.cached_property
    def _reference(self) -> tuple[list[torch.Tensor], list[float]]:
        """The answer in float32, on the host, and eager PyTorch's errors."""
        widened = self._load(widened=True)
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            widened.rewind()
            expected = [each.cpu() for each in widened.step(widened.model)]
        return expected, _errors(self._answer("eager"), expected)

    def _held_bytes(self) -> int:
        """Releases the GPU memory that is free, and starts a new peak."""
        if not self._on_gpu:
            return 0
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        return int(torch.cuda.memory_reserved())


def _context(side: str) -> Any:
    return hipdnn.torch.enable() if side == "enable" else contextlib.nullcontext()


def _errors(found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]) -> list[float]:
    """The relative error of the output, and that of any gradients as one vector."""
    errors = []
    for part in (slice(1), slice(1, None))[: len(found)]:
        ours = torch.cat([each.flatten().double() for each in found[part]])
        theirs = torch.cat([each.flatten() for each in expected[part]]).to(ours)
        errors.append(float(torch.dist(ours, theirs) / theirs.norm()))
    return errors
