"""The thread pool, and results at any thread count. A plan reads HIPDNN_NUM_THREADS."""

import ctypes.util
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import hipdnn
import launch
import numpy as np
import pytest
from attention import table
from attention.case import Case
from attention.harness import Experiment
from attention.table import backward, sized

ONE_HEAD = Case("FLOAT", batch=1, heads=(1, 1, 1), seq=(400, 700), dim=(48, 40), extras=("stats",))
EVERYTHING = sized(table.EVERYTHING, (150, 330), batch=2, left=200)

# Each has too few heads for the threads, so that its keys are split.
CASES = {
    "one-head": ONE_HEAD.but(seq=(60, 2100), causal=True, bottom_right=True),
    "decode": sized(table.MODIFIED, (1, 3000), batch=1, extras=("stats", "max", "sum_exp")),
    "block-mask": ONE_HEAD.but(seq=(130, 900), block_mask=True),
    "amax": ONE_HEAD.but(seq=(60, 2100), fp8_scales=True, extras=("amax_s", "amax_o")),
    "one-head-backward": backward(ONE_HEAD.but(causal=True, bottom_right=True)),
    "packed-backward": sized(backward(table.PACKED), (300, 400), batch=3, heads=(1, 1, 1)),
    "everything-backward": backward(EVERYTHING, "dbias", "dsink", "dstats"),
}

PRELUDE = """
import os, signal, threading, numpy as np, hipdnn
signal.alarm(120)
q = np.random.default_rng(0).standard_normal((1, 8, 256, 64), np.float32)
def threads():
    return len(os.listdir("/proc/self/task"))
"""


def run(experiment, times=1):
    return launch.run("cpu", "CPU_ENGINE", experiment.job, times)


def same_bits(first, second):
    return all(first[role].tobytes() == second[role].tobytes() for role in first)


def output_of(program, threads, **variables):
    environment = {**os.environ, "HIPDNN_NUM_THREADS": str(threads), "OMP_NUM_THREADS": ""}
    environment |= variables
    command = [sys.executable, "-W", "ignore", "-c", PRELUDE + program]
    return subprocess.check_output(command, env=environment, text=True).split()


@pytest.mark.parametrize("name", CASES)
def test_any_thread_count_is_right_and_repeats_its_bits(name, monkeypatch):
    experiment = Experiment(CASES[name])
    for threads in (1, 2, 3, 7, 32):
        monkeypatch.setenv("HIPDNN_NUM_THREADS", str(threads))
        first, *others = run(experiment, times=4)
        experiment.check(first)
        assert all(same_bits(first, other) for other in others), f"with {threads} threads"


def test_many_callers_share_the_pool(monkeypatch):
    monkeypatch.setenv("HIPDNN_NUM_THREADS", "4")
    experiments = [Experiment(case) for case in CASES.values()]
    alone = [run(experiment)[0] for experiment in experiments]
    with ThreadPoolExecutor(len(experiments)) as callers:
        together = list(callers.map(lambda experiment: run(experiment, times=10), experiments))
    for expected, results in zip(alone, together, strict=True):
        assert all(same_bits(expected, result) for result in results)


@pytest.mark.parametrize("threads", [1, 5])
def test_threads_start_on_first_need_and_are_reused(threads):
    program = """
before = threads()
for x in (q[:, :1, :4], q, q):
    hipdnn.sdpa(x, x, x)
    print(threads() - before)
"""
    assert output_of(program, threads) == ["0", str(threads - 1), str(threads - 1)]


def test_the_default_is_the_processors_that_the_caller_may_use():
    program = """
before, allowed = threads(), sorted(os.sched_getaffinity(0))[:2]
for count in (1, len(allowed)):
    os.sched_setaffinity(0, allowed[:count])
    hipdnn.sdpa(q, q, q, causal=count > 1)
    print(threads() - before + 1 == count)
"""
    assert output_of(program, threads="") == ["True", "True"]


def test_each_setting_wins_over_the_next():
    program = """
from hipdnn._runtime.threads import local_threads
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
hipdnn.set_num_threads(6)
for count in (3, 7):
    with local_threads(count):
        print(hipdnn.get_num_threads())
print(hipdnn.get_num_threads())
hipdnn.set_num_threads(0)
print(hipdnn.get_num_threads())
del os.environ["HIPDNN_NUM_THREADS"]
print(hipdnn.get_num_threads())
os.environ["OMP_NUM_THREADS"] = "many"
print(hipdnn.get_num_threads())
"""
    assert output_of(program, threads=5, OMP_NUM_THREADS="4,2") == ["3", "6", "6", "5", "4", "1"]


def test_one_call_functions_follow_set_num_threads():
    program = """
before = threads()
for count in (1, 3):
    hipdnn.set_num_threads(count)
    hipdnn.sdpa(q, q, q)
    print(threads() - before + 1)
"""
    assert output_of(program, threads="") == ["1", "3"]


@pytest.mark.parametrize("count", [-1, 1025])
def test_a_bad_count_is_refused(count):
    with pytest.raises(hipdnn.InvalidGraphError, match="from 0 to 1024"):
        hipdnn.set_num_threads(count)


@pytest.mark.parametrize("allowed", [1, 2])
def test_openmp_binding_does_not_narrow_the_cpus_but_taskset_does(allowed):
    """libgomp pins the main thread when it loads, which is what `import torch` does."""
    if not ctypes.util.find_library("gomp"):
        pytest.skip("needs libgomp: install g++")
    if len(os.sched_getaffinity(0)) < allowed:
        pytest.skip("needs two CPUs")
    program = f"""
import ctypes
cpus = set(sorted(os.sched_getaffinity(0))[:{allowed}])
os.sched_setaffinity(0, cpus)
ctypes.CDLL("libgomp.so.1")
before = set(os.listdir("/proc/self/task"))
hipdnn.sdpa(q, q, q)
workers = set(os.listdir("/proc/self/task")) - before
print(len(os.sched_getaffinity(0)), len(workers) + 1)
# A worker narrows its own mask for a moment when it starts on its caller's CPU.
signal.alarm(10)
while any(os.sched_getaffinity(int(each)) != cpus for each in workers):
    os.sched_yield()
"""
    assert output_of(program, threads="", OMP_PROC_BIND="close") == ["1", str(allowed)]


def test_children_forked_while_the_pool_is_busy_get_their_own():
    program = """
expected = hipdnn.sdpa(q, q, q)
done = threading.Event()
def keep_busy():
    while not done.is_set():
        hipdnn.sdpa(q, q, q)
busy = threading.Thread(target=keep_busy)
busy.start()
for _ in range(10):
    if os.fork() == 0:
        signal.alarm(30)
        right = np.array_equal(hipdnn.sdpa(q, q, q), expected)
        os._exit(0 if right and threads() == 3 else 1)
    print(os.wait()[1])
done.set()
"""
    assert output_of(program, threads=3) == ["0"] * 10


def test_the_caller_keeps_its_subnormal_numbers():
    """The kernels flush them while they run."""
    q = np.ones((1, 1, 4, 4), np.float32)
    hipdnn.sdpa(q, q, q)
    assert (np.finfo(np.float32).tiny / np.float32(2)).view(np.uint32) == 1 << 22


@pytest.mark.parametrize("setting", ["0", "-2", "two", "2.5", "1025", "9" * 30])
def test_a_bad_setting_is_an_error(setting, monkeypatch):
    monkeypatch.setenv("HIPDNN_NUM_THREADS", setting)
    with pytest.raises(hipdnn.HipdnnError, match=f'HIPDNN_NUM_THREADS is "{setting}"'):
        run(Experiment(Case()))
