"""Engines on the CPU, on this machine's GPU and on simulated GPUs."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from unittest import mock

import hipdnn
import pytest
import simulator

SIMULATED = (*simulator.TARGETS, "sm_80")


class Engine:
    """An engine on a device of this process."""

    def __init__(self, name, device):
        self.name, self.device = name, device

    def call(self, function, *arguments):
        """Calls function(device, engine, *arguments) where the device is."""
        return function(self.device, self.name, *arguments)

    def for_each(self, cases, check):
        """Calls check(case) for all, and reports each failure. It skips if every one does."""
        failures, refusals = [], []
        for case in cases:
            try:
                check(case)
            except pytest.skip.Exception as refusal:
                refusals.append(refusal)
            except (AssertionError, hipdnn.HipdnnError, BrokenProcessPool) as error:
                # A compiler's log is worth reading once.
                message = str(error).strip().partition("\n")[0] if failures else error
                failures.append(f"{case}\n    {type(error).__name__}: {message}")
        if failures:
            heading = f"{len(failures)} of {len(cases)} cases failed on {self.name}:"
            pytest.fail("\n".join([heading, *failures]), pytrace=False)
        if len(refusals) == len(cases):
            raise refusals[0]


class SimulatedEngine(Engine):
    """GPU_ENGINE in a process of its own, on a simulated GPU."""

    def __init__(self, target):
        super().__init__("GPU_ENGINE", simulator.device(target))
        self.environment = simulator.environment(target)

    @functools.cached_property
    def process(self):
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        with mock.patch.dict(os.environ, self.environment):
            pool.submit(int).result()  # starts it
        return pool

    def call(self, function, *arguments):
        try:
            return self.process.submit(function, self.device, self.name, *arguments).result()
        except BrokenProcessPool:
            self.close()
            raise

    def close(self):
        if pool := vars(self).pop("process", None):
            pool.shutdown()
