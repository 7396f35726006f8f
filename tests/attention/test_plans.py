"""What holds from one run of a plan to the next, and across threads and processes."""

import contextlib
import ctypes
import json
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import hipdnn
import launch
import ml_dtypes
import numpy as np
import pytest
from buffers import bits
from hipdnn.backend import lib
from hipdnn.backend._library import read_sized

from attention import table
from attention.engines import SimulatedEngine
from attention.harness import Experiment
from attention.table import (
    BIASED,
    CAUSAL,
    DROPOUT,
    MODIFIED,
    PACKED,
    PADDED,
    PAGED,
    PLAIN,
    backward,
    sized,
)


def small_or_large(engine, case, seq):
    large = sized(case, seq)
    return large if engine.affords(large) else sized(case, (70, 130), batch=1)


@pytest.mark.parametrize(
    ("case", "seq"),
    [
        pytest.param(CAUSAL, (400, 400), id="forward"),
        pytest.param(PLAIN, (1, 4000), id="decode"),
        pytest.param(backward(CAUSAL), (600, 600), id="backward", marks=table.SMOKE),
        pytest.param(backward(BIASED.but(bias="k"), "dbias"), (400, 400), id="dbias"),
        pytest.param(backward(MODIFIED, "dsink"), (300, 400), id="dsink", marks=table.MORE),
    ],
)
def test_deterministic_runs_give_the_same_bits(engine, case, seq):
    experiment = Experiment(small_or_large(engine, case.but(deterministic=True), seq))
    first, *later = engine.run(experiment, times=4)
    experiment.check(first)
    for memories in later:
        for role, memory in memories.items():
            np.testing.assert_array_equal(bits(memory), bits(first[role]), role)


@pytest.mark.parametrize("case", [CAUSAL, backward(CAUSAL)], ids=["forward", "backward"])
def test_a_plan_runs_again_on_a_used_workspace(engine, case):
    experiment = Experiment(small_or_large(engine, case, (300, 300)))
    experiment.check(engine.run(experiment, times=3)[-1])


def test_dropout_mask_is_the_documented_one_in_both_directions(engine):
    """With identities for V and dO, the mask shows in O and, transposed, in dV."""

    def reveal(p):
        p.q[:] = 0
        p.v[:] = np.eye(64)
        if p.do is not None:
            p.do[:] = np.eye(64)

    case = DROPOUT.but(seq=(64, 64), edit=reveal)
    forward, gradients = Experiment(case), Experiment(backward(case))
    mask = forward.problem.dropout_mask
    np.testing.assert_array_equal(forward.outputs(*engine.run(forward))["o"] > 0, mask)
    np.testing.assert_array_equal(gradients.outputs(*engine.run(gradients))["dv"].mT > 0, mask)


@pytest.mark.parametrize(
    "case",
    [CAUSAL, backward(CAUSAL), backward(CAUSAL).but(deterministic=True)],
    ids=["forward", "backward", "deterministic"],
)
def test_workspace_is_linear_in_the_length(engine, case):
    job = Experiment(case.but(seq=(8, 8))).job

    def workspace_size(length):
        for buffer in job.buffers.values():
            buffer.dims = (*buffer.dims[:2], length, buffer.dims[3])
            buffer.strides = case.layout.strides(buffer.dims)
        with engine.may_refuse(case):
            return engine.call(launch.workspace_size, job)

    assert workspace_size(81_920) <= 11 * workspace_size(8192) + 4096


def relengthened(case, seq):
    """Two experiments that one plan can run: other lengths, with the same total."""
    first = sized(case, seq)
    rotated = {name: getattr(first, name)[::-1] for name in ("lengths_q", "lengths_kv")}
    return Experiment(first), Experiment(first.but(seed=1, **rotated))


@contextlib.contextmanager
def captured(handle, execute):
    """Gives a function that replays `execute` from a CUDA graph, and waits for it."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name, *arguments):
        assert getattr(driver, name)(*arguments) == 0, name

    context, stream, graph, executable = (ctypes.c_void_p() for _ in range(4))
    non_blocking, fail_on_any_unsafe_call = 1, 0
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)
    call("cuStreamCreate", ctypes.byref(stream), non_blocking)
    handle.set_stream(stream.value)
    call("cuStreamBeginCapture_v2", stream, fail_on_any_unsafe_call)
    try:
        execute()
    finally:
        call("cuStreamEndCapture", stream, ctypes.byref(graph))
    call("cuGraphInstantiateWithFlags", ctypes.byref(executable), graph, ctypes.c_ulonglong(0))

    def replay():
        call("cuGraphLaunch", executable, stream)
        call("cuStreamSynchronize", stream)

    try:
        yield replay
    finally:
        handle.set_stream(0)
        call("cuGraphExecDestroy", executable)
        call("cuGraphDestroy", graph)
        call("cuStreamDestroy_v2", stream)
        call("cuCtxPopCurrent_v2", ctypes.byref(context))


def run_each(device, engine, jobs, capture):
    """Plans the first job, and runs it on each job's data."""
    handle = hipdnn.Handle(device)
    with launch.Launch(handle, engine, jobs[0]) as planned:
        execute = planned.execute
        if capture:
            execute = planned.enter_context(captured(handle, execute))
        results = []
        for job in jobs:
            for role, buffer in job.buffers.items():
                planned.write(role, buffer.memory)
            execute()
            results.append(planned.read_all())
        return results


@pytest.mark.parametrize(
    ("case", "seq"),
    [
        pytest.param(PADDED, (130, 200), id="lengths"),
        pytest.param(PACKED, (130, 200), id="packed"),
        pytest.param(PAGED, (1, 1500), id="paged-decode"),
        pytest.param(backward(PADDED), (130, 200), id="backward"),
    ],
)
def test_replay_after_the_lengths_change_on_the_device(engine, case, seq):
    experiments = relengthened(case, seq if engine.affords(case.but(seq=seq)) else (20, 50))
    with engine.may_refuse(case):
        capture = engine.device == "cuda:0" and not isinstance(engine, SimulatedEngine)
        results = engine.call(run_each, [experiment.job for experiment in experiments], capture)
    for experiment, memories in zip(experiments, results, strict=True):
        experiment.check(memories)


def run_in_threads(device, engine, jobs):
    with ThreadPoolExecutor(len(jobs)) as pool:
        return list(pool.map(lambda job: launch.run(device, engine, job)[0], jobs))


def test_many_threads_plan_and_run_a_new_configuration_at_once(engine):
    case = PLAIN.but(dtype="HALF", dim=(32, 32), left=9)  # no other test compiles this
    experiments = [Experiment(case.but(seq=(40 + n, 90 - n), seed=n)) for n in range(8)]
    results = engine.call(run_in_threads, [experiment.job for experiment in experiments])
    for experiment, memories in zip(experiments, results, strict=True):
        experiment.check(memories)


@pytest.mark.filterwarnings("ignore:.*fork.*")
@pytest.mark.parametrize("case", [CAUSAL, backward(CAUSAL)], ids=["forward", "backward"])
def test_a_forked_child_runs_after_its_parent_has(case):
    experiment = Experiment(case.but(seq=(200, 200)))
    arguments = "cpu", "CPU_ENGINE", experiment.job
    experiment.check(*launch.run(*arguments))
    with multiprocessing.get_context("fork").Pool(1) as child:
        experiment.check(*child.apply_async(launch.run, arguments).get(timeout=60))


def sources_of(batch, queries, keys, backward, target):
    graph = hipdnn.Graph(io_data_type=hipdnn.DataType.BFLOAT16)

    def tensor(heads, rows, columns=64, dtype=ml_dtypes.bfloat16):
        return graph.tensor_like(np.empty((batch, heads, rows, columns), dtype))

    operands = [tensor(8, queries), tensor(2, keys), tensor(2, keys)]
    if backward:
        operands += [tensor(8, queries), tensor(8, queries), tensor(8, queries, 1, np.float32)]
    outputs = (graph.sdpa_backward if backward else graph.sdpa)(*operands, causal_mask=True)
    for output in filter(None, outputs):
        output.set_output(True)
    descriptor = hipdnn.Graph.from_binary(graph.to_binary()).descriptor
    text = read_sized(lib.hipdnnBackendGetKernelSources_ext, descriptor.pointer, target.encode())
    return {kernel["source"] for kernel in json.loads(text[:-1])["kernels"]}


@pytest.mark.parametrize("backward", [False, True], ids=["forward", "backward"])
@pytest.mark.parametrize("target", ["sm_90", "sm_80", "gfx942"])
def test_no_batch_size_or_length_needs_another_kernel(target, backward):
    first = sources_of(2, 300, 300, backward, target)
    assert first
    for shape in [(1, 1, 1), (1, 1, 30000), (3, 9, 5000), (1, 200, 8192), (5, 8191, 8191)]:
        assert sources_of(*shape, backward, target) == first, shape
