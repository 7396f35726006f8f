"""Candidates, knobs and autotuning. tests/plugins has those that need a second engine."""

import json

import hipdnn_frontend as fe
import pytest

from .support import Dense, ok

UNFUSED = [fe.KnobSetting("fuse", 0)]


def twice(**fields):
    return fe.AutotuneConfig(
        strategy=fe.AutotuneStrategy.FIXED_AVERAGE, timed_iterations=2, **fields
    )


@pytest.fixture
def dense(device):
    """Its first candidate is unfused, and so needs more workspace than its second."""
    dense = Dense().lowered()
    dense.engine = dense.graph.get_ranked_engine_ids()[0]
    ok(dense.graph.add_engine(dense.engine, UNFUSED))
    ok(dense.graph.add_engines([dense.engine] * 2))
    dense.workspace = fe.DeviceBuffer(dense.graph.get_estimated_max_workspace_size())
    return dense


def tune(dense, **options):
    options.setdefault("workspace_size", dense.workspace.size())
    return dense.graph.autotune(dense.handle, dense.pack, dense.workspace.ptr(), **options)


def test_each_candidate_runs_by_its_index(dense):
    graph = dense.graph
    ok(graph.build_plans(fe.BuildPlanPolicy.ALL))
    sizes = [*map(graph.get_workspace_size_plan_at_index, range(graph.get_execution_plan_count()))]
    assert graph.get_autotune_workspace_size() == sizes[0] > sizes[1]
    for index, size in enumerate(sizes):
        ok(graph.execute_plan_at_index(dense.handle, dense.pack, dense.workspace.ptr(), index))
        dense.check()
        ok(graph.build_plan_at_index(index))
        assert graph.get_workspace_size() == size
        assert graph.get_plan_name() == graph.get_plan_name_at_index(index) != ""
    error, timing = graph.execute_timed_ext(dense.handle, dense.pack)
    ok(error)
    dense.check()
    assert timing.elapsed_ms > 0
    error, timing = graph.execute_timed_ext(dense.handle, {})
    assert (error.is_bad(), timing.quality) == (True, fe.TimingQuality.INVALID)


@pytest.mark.parametrize("config", [twice(), fe.AutotuneConfig(max_iterations=5)])
def test_the_fastest_is_left_active(dense, config):
    results = tune(dense, config=config)
    assert [(each.rank, each.succeeded) for each in results] == [(0, True), (1, True)]
    assert 0 < results[0].min_time_ms <= results[0].robust_time_ms <= results[1].robust_time_ms
    assert {each.iterations_run for each in results} <= ({2} if config == twice() else {3, 4, 5})
    assert sorted(each.knob_settings for each in results) == [[], UNFUSED]
    assert dense.graph.get_workspace_size() == results[0].workspace_size
    dense.buffers[3].zeros()
    ok(dense.graph.execute(dense.handle, dense.pack, dense.workspace.ptr()))
    dense.check()


def test_what_the_caller_rules_out_is_not_run(dense):
    graph, small = dense.graph, dense.graph.get_workspace_size_plan_at_index(1)
    winner, loser = tune(dense, config=twice(), workspace_size=small)
    assert (winner.knob_settings, winner.benchmarked) == ([], True)
    assert (loser.excluded_by_caller, loser.benchmarked, loser.rank) == (True, False, -1)
    with pytest.raises(RuntimeError, match="engine_id_filter"):
        tune(dense, config=twice(engine_id_filter=[5]))

    assert graph.deselect_workspace_greater_than(small) is graph
    assert graph.get_autotune_workspace_size() == small
    assert "deselected" in graph.build_plan_at_index(0).get_message()
    ok(graph.build_plans())
    assert graph.get_workspace_size() == small
    graph.deselect_engines([graph.get_plan_name()])
    assert graph.build_plans().code is fe.ErrorCode.GRAPH_NOT_SUPPORTED


@pytest.mark.parametrize("field", ["warmup_iterations", "window_size", "stability_threshold"])
def test_a_bad_config_is_refused(field):
    with pytest.raises(RuntimeError, match=field):
        fe.Graph().autotune(None, {}, config=fe.AutotuneConfig(**{field: -1}))


def test_knobs_and_sweeps(device):
    graph = Dense().lowered().graph
    config = graph.get_engine_configs()[0]
    fuse = graph.get_knob_lookup_for_engine(config.engine_id)["fuse"]
    assert (fuse.value_type, fuse.constraint[:2]) == (fe.KnobValueType.INT64, (0, 1))
    assert all(
        k.validate(fe.KnobSetting(k.knob_id, k.default_value)).is_good() for k in config.knobs
    )
    assert fuse.validate(fe.KnobSetting("fuse", 2)).is_bad()
    assert fuse.validate(fe.KnobSetting("deterministic", 1)).is_bad()

    axes = [fe.KnobSweepAxis(name, [0, 1]) for name in ("fuse", "deterministic")]
    ok(graph.add_engine_sweep([fe.EngineSweepSpec(config.engine_id, axes, {"tile": 0})]))
    ok(graph.add_engine_configs([config]))
    variants = [fe.EngineVariant(config.engine_id, {name: 0}) for name in ("fuse", "absent")]
    assert "absent" in graph.add_engine_variants(variants).get_message()
    huge = fe.EngineSweepSpec(config.engine_id, [fe.KnobSweepAxis("tile", range(10**6))])
    assert "limit" in graph.add_engine_sweep([huge]).get_message()
    assert graph.get_execution_plan_count() == 5
    with pytest.warns(UserWarning, match="absent"):
        ok(graph.create_execution_plan_ext(config.engine_id, [fe.KnobSetting("absent", 1)]))
    assert graph.get_execution_plan_count() == 1


def test_a_rule_replaces_only_that_of_the_same_inputs(dense, tmp_path):
    storage = fe.AutotuneStorageConfig(path := tmp_path / "rules.json")
    other = {"op": "matmul", "engine_name": "OTHER", "tensors": []}
    path.write_text(json.dumps({"engine_overrides": [other], "version": 2}))
    for _ in range(2):
        (winner, _) = tune(dense, config=twice(), storage_config=storage)
    written = json.loads(path.read_text())
    rule, kept = written["engine_overrides"]
    assert (rule["op"], rule["engine_name"]) == ("matmul", winner.engine_name)
    assert (kept, written["version"]) == (other, 2)

    path.write_text("[damaged")
    with pytest.raises(RuntimeError, match="not written"):
        tune(dense, config=twice(), storage_config=storage)
    assert path.read_text() == "[damaged"
    storage.delete_all_existing_file_content = True
    tune(dense, config=twice(), storage_config=storage)
    assert len(json.loads(path.read_text())["engine_overrides"]) == 1
