"""A case laid out in memory, run on an engine, and checked against the formulas."""

import functools
import itertools
import os
import zlib
from dataclasses import dataclass, field

import buffers
import hipdnn
import launch
import numpy as np
import pytest
from buffers import NARROW_BITS, TYPES, Stored
from devices import SIMULATED
from hipdnn.ops.fields import Role

from operations import own_reference, reference, tracked
from operations.case import FAR, normal, positive, strides_of
from operations.tracked import Tracked, is_integer

SCALAR_PORTS = {"epsilon", "momentum"}
POSITIVE_PORTS = {"variance", "inv_variance", "inv_rms", "prev_running_variance"}


def ports_of(node, role):
    return {field.name: tensor for field, tensor in node.ports(role)}


def type_of(tensor):
    return np.dtype(TYPES[tensor.data_type.name])


def precision_of(node):
    """The least that an engine must compute the node in."""
    inputs = ports_of(node, Role.INPUT)
    types = [type_of(tensor) for port, tensor in inputs.items() if port not in SCALAR_PORTS]
    if node.compute_data_type.name.startswith("INT") and all(map(is_integer, types)):
        return np.int64
    floats = {dtype for dtype in types if not is_integer(dtype)}
    return np.float64 if floats == {np.dtype(np.float64)} else np.float32


@dataclass
class Job:
    """What launch.py runs. A tensor's role is its uid."""

    graph: hipdnn.Graph
    buffers: dict = field(default_factory=dict)
    runtime_scalars: dict = field(default_factory=dict)
    deterministic: bool = False
    knobs: dict = field(default_factory=dict)

    def make_graph(self):
        return self.graph, self.graph.get_tensors_by_uid()


class Experiment:
    """`job` is what an engine is given, and `check` judges what it leaves in memory."""

    def __init__(self, case):
        self.case, self.job = case, Job(case.graph, knobs=case.knobs)
        self.stored, self.inputs, self.outputs = {}, {}, {}  # by uid
        case.graph.validate()
        case.graph.to_binary()  # assigns the uids
        known = set()
        for node, role in itertools.product(case.graph.nodes, (Role.INPUT, Role.OUTPUT)):
            for port, tensor in node.ports(role):
                if tensor.uid in known or tensor.is_virtual:
                    continue
                known.add(tensor.uid)
                if role is Role.INPUT:
                    self._add_input(port.name, tensor)
                else:
                    self.outputs[tensor.uid] = tensor
                    self._store(tensor, output=True)

    def _store(self, tensor, output):
        dims, strides, dtype = tensor.dim, tensor.stride, type_of(tensor)
        if strides[0] == FAR:
            near = strides_of(dims, [0, *sorted(range(1, len(dims)), key=lambda a: -strides[a])])
            stored = buffers.spread(dims, dtype, [near[0], *strides[1:]], True, output, 0, FAR)
        else:
            shift = self.case.style.shifted and tensor.data_type.name not in NARROW_BITS
            index = buffers.offsets_of(dims, strides)
            stored = Stored(dtype, dims, strides, index, True, shift=int(shift), output=output)
        self.stored[tensor.uid], self.job.buffers[tensor.uid] = stored, stored.buffer
        return stored

    def _add_input(self, port, tensor):
        dtype = type_of(tensor)
        values = self.case.values.get(tensor.name, positive if port in POSITIVE_PORTS else normal)
        if tensor.value is not None:
            values = tensor.value
        elif callable(values):
            rng = np.random.default_rng([self.case.style.seed, tensor.uid])
            values = values(rng, tensor.dim) * (30 if values is normal and is_integer(dtype) else 1)
        values = np.asarray(values).reshape(tensor.dim)
        if values.dtype != dtype:
            values = tracked.round_to(values, dtype).astype(dtype)
        if tensor.is_runtime_parameter and tensor.value is None:
            self.job.runtime_scalars[tensor.uid] = values
        elif tensor.value is None:
            stored = self._store(tensor, output=False)
            stored.write(values)
            values = stored.read()  # strides of 0 make some equal
        self.inputs[tensor.uid] = values

    @functools.cached_property
    @np.errstate(all="ignore")
    def expected(self):
        """For each result: its exact value, and the least and the most that an engine may give."""
        known = {uid: Tracked(values.astype(np.float64)) for uid, values in self.inputs.items()}
        expected = {}
        for node in self.case.graph.nodes:
            inputs = {port: known[x.uid] for port, x in ports_of(node, Role.INPUT).items()}
            if "inputs" in inputs:
                inputs["inputs"] = [known[x.uid] for x in node.inputs]
            formulas = own_reference if node.schema.is_own else reference
            results = getattr(formulas, node.schema.call)(node, **inputs)
            for port, tensor in ports_of(node, Role.OUTPUT).items():
                result, types = results[port], (type_of(tensor), precision_of(node))
                assert list(result.shape) == tensor.dim, f"{port} should be {result.shape}"
                expected[tensor.uid] = result.value, *tracked.bounds(result, *types)
                if node is not self.case.graph.nodes[-1]:
                    known[tensor.uid] = tracked.stored_as(result, *types)
        return expected

    def check_guards(self, memories):
        for uid, tensor in self.case.graph.get_tensors_by_uid().items():
            if uid in self.stored:
                self.stored[uid].check_no_stray_writes(tensor.name, memories[uid])

    def check(self, memories):
        self.check_guards(memories)
        for uid in self.outputs:
            self.check_output(uid, self.stored[uid].read(memories[uid]))

    @np.errstate(invalid="ignore")
    def check_output(self, uid, actual):
        exact, low, high = self.expected[uid]
        actual = actual.astype(np.float64)
        wrong = ~np.where(np.isnan(low), np.isnan(actual), (low <= actual) & (actual <= high))
        if wrong.any():
            places = np.argwhere(wrong)
            at = tuple(places[0].tolist())
            spans = ", ".join(map("{}..{}".format, places.min(0), places.max(0)))
            raise AssertionError(
                f"{self.outputs[uid].name} is wrong in {len(places)} of {wrong.size} elements, "
                f"within [{spans}]; at {list(at)} it is {actual[at]:.17g}, not {exact[at]:.17g} "
                f"({low[at]:.17g} to {high[at]:.17g})"
            )


def check(engine, *cases):
    """Runs each case twice: the second run finds what the first left, and must repeat its bits."""

    def check_one(case):
        experiment = Experiment(case)
        experiment.job.deterministic = case.style.seed % 2 == 0
        first, second = engine.call(launch.run, experiment.job, 2)
        experiment.check(first)
        experiment.check(second)
        if experiment.job.deterministic:
            for uid, tensor in experiment.outputs.items():
                same = np.array_equal(buffers.bits(first[uid]), buffers.bits(second[uid]))
                assert same, f"{tensor.name} changes from run to run"

    engine.for_each(cases, check_one)


def results_of(engine, case):
    """The outputs by name. It checks only that nothing else was written."""
    experiment = Experiment(case)
    [memories] = engine.call(launch.run, experiment.job)
    experiment.check_guards(memories)
    outputs = experiment.outputs.items()
    return {tensor.name: experiment.stored[uid].read(memories[uid]) for uid, tensor in outputs}


def on_devices(name, values, *, gpu, simulated, full=0):
    """Parametrizes a test by `engine` and `name`. A dict of values gives them ids.

    The CPU runs every value. A GPU compiles kernels for each, so a real one runs the first `gpu`
    and leaves the rest to `make test-full`. The simulated ones take turns at the first `simulated`,
    and in `make test-full` at `full` more.
    """
    named = values if isinstance(values, dict) else {str(value): value for value in values}

    def decorate(test):
        runs, turn = [], zlib.crc32(test.__name__.encode())
        for index, (label, value) in enumerate(named.items()):
            devices = {"cpu": [], "gpu": [pytest.mark.gpu] + [pytest.mark.full] * (index >= gpu)}
            if os.environ.get("SIMULATE_ALL"):
                devices |= {target: [] for target in SIMULATED}
            elif index < simulated + full:
                target = SIMULATED[(turn + index) % len(SIMULATED)]
                devices[target] = [pytest.mark.full] * (index >= simulated)
            runs += [
                pytest.param(device, value, id=f"{device}-{label}", marks=marks)
                for device, marks in devices.items()
            ]
        return pytest.mark.parametrize(("engine", name), runs, indirect=["engine"])(test)

    return decorate
