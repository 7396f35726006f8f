"""The heuristic's policies, and the order in which they are tried."""

import json
from ctypes import byref, c_int, c_int64, c_size_t, c_void_p

import pytest

from .probe import id_of

CONFIG, STATIC = "SelectionHeuristic::Config", "SelectionHeuristic::StaticOrdering"
ORDER = "ENGINEHEUR_POLICY_ORDER_EXT", "INT64"
CPU, A, A2, B = map(id_of, ["CPU_ENGINE", "A_ENGINE", "A2", "B_ENGINE"])
ANY = {"dim": [-1] * 4}


@pytest.fixture
def heuristic(abi, probe):
    """heuristic(graph, order) is an open one, on a handle where four engines take attention."""
    handle = abi.handle_with(probe("b"), probe("a", ids=[A2, A], applicable=[A, A2]))

    def make(graph=None, order=None):
        made = abi.open_heuristic(abi.finalized_on(handle, graph or abi.attention_graph()))
        return made if order is None else made.set(*ORDER, order)

    return make


@pytest.fixture
def ranking(abi):
    return abi.ranking


@pytest.fixture
def rules(tmp_path, monkeypatch):
    path = tmp_path / "rules.json"
    monkeypatch.setenv("HIPDNN_HEUR_CONFIG_PATH", str(path))

    def write(*each):
        entries = [{"op": op, "engine_name": name, "tensors": inputs} for op, name, inputs in each]
        path.write_text(json.dumps({"engine_overrides": entries}))
        return path

    return write


def test_built_in_engines_come_first_and_then_each_plugins(heuristic, ranking):
    made = heuristic()
    assert ranking(made) == [CPU, A, A2, B]
    assert made.get(*ORDER) == [id_of(CONFIG), id_of(STATIC)]


def test_results_truncate(abi, heuristic):
    made, configs = heuristic().finalize(), [abi.create("ENGINECFG") for _ in range(3)]
    array = (c_void_p * 3)(*(config._as_parameter_ for config in configs))
    assert made.count("ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR") == 4
    assert made.get_into("ENGINEHEUR_RESULTS", "BACKEND_DESCRIPTOR", 2, array) == 2
    configs[1].finalize()
    with abi.refused("BAD_PARAM", "ENGINECFG_ENGINE"):
        configs[2].finalize()


def test_find_first_stops_at_one_plugin_and_skips_the_policies(abi, heuristic, ranking):
    for graph, expected in [(abi.attention_graph(), [CPU]), (abi.custom_graph(), [A, A2])]:
        made = heuristic(graph, order=[]).set("ENGINEHEUR_FIND_FIRST_EXT", "BOOLEAN", True)
        assert ranking(made) == expected


def test_the_order_attribute(abi, heuristic, ranking, rules, warnings):
    rules(("sdpa_fwd", "B_ENGINE", [ANY] * 3))
    warnings.clear()
    order = [5, id_of(STATIC), id_of(CONFIG)]
    made = heuristic(order=[id_of(CONFIG)]).set(*ORDER, order)
    assert ranking(made) == [CPU, A, A2, B]
    assert warnings == ["no heuristic policy has the id 5, which is skipped"]
    assert made.count(*ORDER) == 3
    assert made.get(*ORDER, requested=2) == order[:2]
    assert made.get_into(*ORDER, 0, (c_int64 * 1)()) == 3
    with abi.refused("BAD_PARAM_NULL_POINTER"):
        made.get_into(*ORDER, 3, None)
    for tag, count in [("INT32", 1), ("INT64", -1)]:
        with abi.refused("BAD_PARAM"):
            heuristic().set(ORDER[0], tag, [1], count)
    with abi.refused("BAD_PARAM_NULL_POINTER"):
        heuristic().set(*ORDER, None, 1)


def test_the_variable_wins_over_the_attribute(heuristic, ranking, rules, monkeypatch):
    rules(("sdpa_fwd", "B_ENGINE", [ANY] * 3))
    monkeypatch.setenv("HIPDNN_HEUR_POLICY_ORDER", f" Unknown, ,{id_of(CONFIG)} , {STATIC},")
    made = heuristic(order=[id_of(STATIC)])
    assert ranking(made) == [B, CPU, A, A2]
    assert made.get(*ORDER) == [id_of("Unknown"), id_of(CONFIG), id_of(STATIC)]


@pytest.mark.parametrize("order", [[], [5], [id_of(CONFIG)]])
def test_some_policy_must_accept(abi, heuristic, ranking, order):
    made = heuristic(order=order)
    with abi.refused("INTERNAL_ERROR", "no heuristic policy"):
        made.finalize()
    assert ranking(made.set(*ORDER, [id_of(STATIC)])) == [CPU, A, A2, B]


def test_no_policy_is_needed_for_no_engines(abi, ranking):
    graph = abi.finalized_on(abi.Handle(), abi.custom_graph())
    assert ranking(abi.open_heuristic(graph).set(*ORDER, None, 0)) == []


def test_the_fallback_order_lists_the_only_engines(abi, heuristic, ranking, monkeypatch):
    listed = f"B_ENGINE, GPU_ENGINE, 0x{A2 % 2**64:016X}, {CPU}, B_ENGINE"
    monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", listed)
    assert ranking(heuristic()) == [B, A2, CPU]
    monkeypatch.setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", "GPU_ENGINE")
    with abi.refused("INTERNAL_ERROR", "HIPDNN_HEUR_FALLBACK_ENGINE_ORDER"):
        heuristic().finalize()


@pytest.mark.parametrize(
    ("op", "first_input", "count", "matches"),
    [
        ("sdpa", {"dim": [1, 2, 4, 8]}, 3, True),
        ("sdpa_fwd", {"dim": [1, -1, 4, 8], "stride": [-1, 32, 8, 1]}, 3, True),
        ("sdpa_bwd", ANY, 3, False),
        ("sdpa_fwd", ANY, 2, False),
        ("sdpa_fwd", {"dim": [1, 2, 4, 9]}, 3, False),
        ("sdpa_fwd", {"dim": [-1] * 3}, 3, False),
        ("sdpa_fwd", {**ANY, "stride": [-1, 8, 16, 1]}, 3, False),
    ],
)
def test_the_first_rule_to_match_wins(heuristic, ranking, rules, op, first_input, count, matches):
    rules((op, "B_ENGINE", [first_input, ANY, ANY][:count]), ("sdpa", "A2", [ANY] * 3))
    assert ranking(heuristic()) == ([B, CPU, A, A2] if matches else [A2, CPU, A, B])


def test_a_rule_for_an_unwilling_engine_declines(heuristic, ranking, rules):
    rules(("sdpa", "GPU_ENGINE", [ANY] * 3))
    assert ranking(heuristic()) == [CPU, A, A2, B]


@pytest.mark.parametrize(
    ("text", "cause"),
    [(None, "No such file"), ("{", "not valid JSON"), ('{"engine_overrides": [{}]}', "[0].op")],
)
def test_bad_rules_are_logged_and_ignored(heuristic, ranking, rules, warnings, text, cause):
    path = rules()
    path.unlink() if text is None else path.write_text(text)
    assert ranking(heuristic()) == [CPU, A, A2, B]
    assert "HIPDNN_HEUR_CONFIG_PATH" in warnings[-1]
    assert cause in warnings[-1]


# Stored rankings

WRITTEN, DISABLED, UNFINALIZED, NO_ENGINES, UNCHANGED = range(5)


@pytest.fixture
def store(abi, heuristic, tmp_path, monkeypatch):
    """store(ids, graph) writes a ranking through a handle of its own, and gives the outcome."""
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    handle = abi.Handle()

    def write(ids, graph=None):
        graph = graph or abi.finalized_on(handle, abi.attention_graph())
        outcome, array = c_int(-1), (c_int64 * len(ids))(*ids)
        arguments = handle, graph, array, c_size_t(len(ids)), byref(outcome)
        abi.call("hipdnnBackendWriteEngineRankingResults_ext", *arguments)
        return outcome.value

    return write


def test_a_stored_ranking_orders_an_equal_graph(abi, heuristic, ranking, store, rules):
    rules()
    assert [store([B, 77, A, CPU, A2]) for _ in range(2)] == [WRITTEN, UNCHANGED]
    assert ranking(heuristic()) == [B, A, CPU, A2]
    with_id = json.loads(abi.attention_graph().json())
    with_id["id"] = "00112233-4455-6677-8899-aabbccddeeff"
    assert ranking(heuristic(abi.from_json(with_id))) == [B, A, CPU, A2]
    assert ranking(heuristic(abi.custom_graph())) == [A, A2, B]
    assert store([A2, A, B, CPU]) == WRITTEN
    assert ranking(heuristic()) == [A2, A, B, CPU]
    rules(("sdpa", "B_ENGINE", [ANY] * 3))
    assert ranking(heuristic()) == [B, CPU, A, A2]


def test_a_ranking_that_lacks_a_candidate_is_not_used(heuristic, ranking, store):
    assert store([B, B, A, CPU]) == WRITTEN
    assert ranking(heuristic()) == [CPU, A, A2, B]


def test_a_ranking_may_be_declined(abi, heuristic, ranking, store, monkeypatch):
    assert store([B], abi.attention_graph()) == UNFINALIZED
    assert store([]) == NO_ENGINES
    assert store([B, A, CPU, A2]) == WRITTEN
    monkeypatch.setenv("HIPDNN_DISABLE_EXACT_ENGINE_CACHE", "1")
    assert store([A]) == DISABLED
    assert ranking(heuristic()) == [CPU, A, A2, B]
    monkeypatch.delenv("HIPDNN_DISABLE_EXACT_ENGINE_CACHE")
    monkeypatch.setenv("HIPDNN_CACHE_DIR", "/dev/null/cache")
    assert store([A]) == DISABLED
    function, graph = "hipdnnBackendWriteEngineRankingResults_ext", abi.attention_graph()
    abi.call(function, abi.Handle(), graph, None, c_size_t(0), None)
    with abi.refused("BAD_PARAM_NULL_POINTER"):
        abi.call(function, None, graph, None, c_size_t(0), None)
