"""Autotuning. The tests of its decisions give it a clock, so that none depends on real speed."""

import contextlib
import os
import pty
import subprocess
import sys
from pathlib import Path

import hipdnn
import numpy as np
import pytest
from hipdnn._plans import autotune, timing
from python.support import assert_close, attention, attention_graph, qkv, random

CPU = hipdnn.Handle("cpu")
ARRAYS = dict(zip("qkv", [random(1, 1, 2, 8), *qkv((1, 1, 2048, 8))[1:]], strict=True))


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def tune(**options):
    graph = attention_graph(list(ARRAYS.values()))
    return graph, graph.autotune(CPU, ARRAYS, **options)


def set_clock(monkeypatch, milliseconds):
    """Each candidate then takes milliseconds(its knobs). Gives the list of those that are timed."""
    timed, race, prepared = [], autotune._Search._race, hipdnn.Plan.prepare

    def race_with_clock(search, *arguments):
        def prepare(plan, *arguments):
            run = prepared(plan, *arguments)
            timed.append(run_knobs := search._candidates[plan].knobs)
            run.milliseconds = milliseconds(run_knobs)
            return run

        monkeypatch.setattr(hipdnn.Plan, "prepare", prepare)
        return race(search, *arguments)

    monkeypatch.setattr(autotune._Search, "_race", race_with_clock)
    monkeypatch.setattr(timing, "_time", lambda _handle, run, _count: run.milliseconds)
    return timed


def likes_tile_2_in_3_parts(knobs):
    return 10 - 3 * (knobs.get("tile") == 2) - 2 * (knobs.get("splits") == 3)


def check_tuning(device, _engine):
    arrays = qkv((1, 2, 256, 64), np.float16)
    graph, handle = attention_graph(arrays), hipdnn.Handle(device)
    given = {
        n: hipdnn.DeviceArray.from_numpy(x, device) for n, x in zip("qkv", arrays, strict=True)
    }
    results = graph.autotune(handle, given)
    assert_close(graph.plan(given)["o"].numpy(), attention(*arrays), 3e-3)
    assert len(results) > 2
    assert all(each.milliseconds > 0 for each in results)
    assert {each.engine for each in results} == {
        a.engine for a in graph.explain(handle) if a.supported
    }
    winner = graph.to_compiled_plan_binary()
    graph.build(handle, engine=results[0].engine, knobs=results[0].knobs)
    assert graph.to_compiled_plan_binary() == winner
    assert graph.autotune(handle, given) == results


@pytest.mark.parametrize(
    "engine", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True
)
def test_winner_is_right_and_is_the_graphs_plan(engine):
    engine.call(check_tuning)


def test_fastest_tile_and_then_its_fastest_splits_win(monkeypatch):
    set_clock(monkeypatch, likes_tile_2_in_3_parts)
    graph, results = tune()
    assert results[0] == ("CPU_ENGINE", {"tile": 2, "splits": 3}, 5, graph.get_workspace_size())
    assert [each.milliseconds for each in results] == sorted(each.milliseconds for each in results)


def test_gain_within_the_noise_leaves_the_cost_models_choice(monkeypatch):
    set_clock(monkeypatch, lambda knobs: 99 if knobs else 100)
    assert tune()[1][0].knobs == {}


def test_given_knobs_stay_fixed(monkeypatch):
    timed = set_clock(monkeypatch, likes_tile_2_in_3_parts)
    _, results = tune(knobs={"tile": 1}, deterministic=True)
    assert results[0].knobs == {"tile": 1, "deterministic": 1, "splits": 3}
    assert all((knobs["tile"], knobs["deterministic"]) == (1, 1) for knobs in timed)


def test_no_candidate_passes_the_workspace_limit(monkeypatch):
    set_clock(monkeypatch, lambda knobs: 1 / knobs.get("splits", 1))
    limit = attention_graph(list(ARRAYS.values())).build(CPU, knobs={"splits": 2}).workspace_size
    assert tune()[1][0].workspace_size > limit
    _, results = tune(knobs={"global.workspace_size_limit": limit})
    assert max(each.workspace_size for each in results) <= limit


def test_answer_is_kept_for_the_same_question_only(monkeypatch, cache):
    timed = set_clock(monkeypatch, likes_tile_2_in_3_parts)
    first, results = tune()
    once = len(timed)
    again, same = tune()
    assert (len(timed), same) == (once, results)
    assert again.to_compiled_plan_binary() == first.to_compiled_plan_binary()
    assert [entry.stat().st_mode & 0o022 for entry in (cache, *cache.iterdir())] == [0, 0]

    tune(retune=True)
    tune(fuse=False)
    attention_graph(list(ARRAYS.values()), alibi_mask=True).autotune(CPU, ARRAYS)
    assert len(timed) == 4 * once


@pytest.mark.parametrize("damage", [b"", b"[", b'[["CPU_ENGINE", {"tile": 1}, 1, 0]]'])
def test_damaged_record_is_timed_again(monkeypatch, cache, damage):
    timed = set_clock(monkeypatch, likes_tile_2_in_3_parts)
    _, results = tune()
    once = len(timed)
    (record,) = cache.glob("tuning-*/binary")
    record.write_bytes(damage)
    assert tune()[1] == tune()[1] == results
    assert len(timed) == 2 * once


def test_cache_that_cannot_be_written_costs_only_a_warning(monkeypatch, cache):
    set_clock(monkeypatch, likes_tile_2_in_3_parts)
    cache.write_text("a file")
    with pytest.warns(UserWarning, match="not kept.*HIPDNN_CACHE_DIR"):
        assert tune()[1][0].knobs == {"tile": 2, "splits": 3}


def test_bad_arrays_are_refused():
    with pytest.raises(hipdnn.InvalidGraphError, match="not given"):
        attention_graph(list(ARRAYS.values())).autotune(CPU, {"q": ARRAYS["q"]})


def shown_on_a_terminal():
    program = "from planner.test_autotune import tune; print(tune()[1])"
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "PYTHONPATH": str(Path(__file__).parents[1])}
    with subprocess.Popen(
        [sys.executable, "-c", program], env=environment, stdout=subprocess.PIPE, stderr=terminal
    ) as process:
        os.close(terminal)
        shown = b""
        with open(screen, "rb", buffering=0) as file, contextlib.suppress(OSError):  # at its end
            while text := file.read(4096):
                shown += text
        return shown, process.stdout.read()


def test_first_process_shows_a_bar_and_the_next_only_reads_the_answer():
    (bar, results), (nothing, same) = shown_on_a_terminal(), shown_on_a_terminal()
    assert b"Timing tiles" in bar
    assert b"CPU_ENGINE" in results
    assert (nothing, same) == (b"", results)
