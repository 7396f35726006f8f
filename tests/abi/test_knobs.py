"""What a C program tunes with: knob descriptors, the profiling descriptor and tuning records."""

import time

import c_abi
import pytest
import wire_reader
from c_abi import C, Handle, create, graph_of, refused, sdpa, tensor

from abi import parts
from abi.parts import (
    DESCRIPTOR,
    FLATBUFFER,
    NULL_POINTER,
    choose,
    knob,
    open_config,
    open_knob_info,
    timer,
)

LIMIT, MOST = "global.workspace_size_limit", 2**63 - 1


def decoding_config():
    q, o = (tensor(uid, [1, 1, 1, 16]) for uid in (0, 3))
    k, v = (tensor(uid, [1, 1, 4096, 16]) for uid in (1, 2))
    return c_abi.ranked_configs(Handle(), graph_of(sdpa(q, k, v, o)))[0]


def ranges_of(engine):
    return {
        info.get("KNOB_INFO_TYPE", "CHAR")[:-1].decode(): tuple(
            info.one(f"KNOB_INFO_{x}_VALUE", "INT64") for x in ("DEFAULT", "MINIMUM", "MAXIMUM")
        )
        for info in engine.get("ENGINE_KNOB_INFO", DESCRIPTOR)
    }


def decoding_engine():
    return decoding_config().finalize().one("ENGINECFG_ENGINE", DESCRIPTOR)


def test_ranges_are_those_of_the_graph():
    small, large = ranges_of(parts.open_engine().finalize()), ranges_of(decoding_engine())
    assert small.keys() == {
        "deterministic",
        "approximate",
        "tf32",
        "fuse",
        "lazy",
        "tile",
        "splits",
        LIMIT,
    }
    assert (small["deterministic"], small["fuse"]) == ((0, 0, 1), (1, 0, 1))
    assert small["splits"] == (0, 0, 1)
    assert large["splits"][2] > 1
    assert large["tile"][2] > small["tile"][2]
    assert large[LIMIT][::2] == (MOST, MOST)


@pytest.mark.parametrize(
    ("name", "end", "step"), [("tile", 2, 1), ("splits", 2, 1), (LIMIT, 1, -1)]
)
def test_end_of_a_range_is_taken_and_a_value_past_it_is_refused(name, end, step):
    last = ranges_of(decoding_engine())[name][end]
    c_abi.plan_of(choose(decoding_config(), **{name: last}))
    config = choose(decoding_config(), **{name: last + step})
    with refused("NOT_SUPPORTED", rf"\b{last}\b.*\b{last + step}\b"):
        config.finalize()
    c_abi.plan_of(choose(config, **{name: last}))


@pytest.mark.parametrize(
    ("name", "tag", "value", "cause"),
    [
        ("tile", "INT64", -1, "from 0 to"),
        (LIMIT, "INT64", -1, "from 0 to"),
        ("splits", "DOUBLE", 2.0, "not a DOUBLE"),
        ("fuse", "CHAR", "no", "not a string"),
        ("fuse\0", "INT64", 0, "ending in a NUL"),
    ],
)
def test_bad_choice_is_refused_whether_the_engine_comes_first_or_last(name, tag, value, cause):
    choice = "ENGINECFG_KNOB_CHOICES", DESCRIPTOR, knob(name, tag, value)
    with refused("BAD_PARAM", cause):
        open_config().set(*choice)
    config = create("ENGINECFG").set(*choice)
    config.set("ENGINECFG_ENGINE", DESCRIPTOR, parts.open_engine().finalize())
    with refused("BAD_PARAM", cause):
        config.finalize()


def test_serialized_knobs_say_what_the_descriptors_say():
    engine = decoding_engine()
    views = engine.get("KNOB_INFO_SERIALIZED_VALUE", FLATBUFFER)
    knobs = [wire_reader.read_graph(bytes(view), "Knob") for view in views]
    assert all(each["description"] and each["constraint"]["step"] == 1 for each in knobs)
    assert ranges_of(engine) == {
        each["knob_id"]: (
            each["default_value"]["value"],
            each["constraint"]["min_value"],
            each["constraint"]["max_value"],
        )
        for each in knobs
    }


def test_serialized_choice_is_verified():
    data = parts.serialized_setting("fuse", 1)
    parts.choose_serialized(open_config(), data)
    for length in range(data.index(b"fuse") + 5):
        with refused("BAD_PARAM"):
            parts.choose_serialized(open_config(), data[:length])
    with refused("BAD_PARAM", "from 0 to 1"):
        parts.choose_serialized(open_config(), parts.serialized_setting("fuse", 2))
    with refused(NULL_POINTER, "buffer"):
        open_config().set("KNOB_CHOICE_SERIALIZED_VALUE", FLATBUFFER, c_abi.FlatbufferData(0, 8))


def test_choices_have_limits():
    knob("n" * 4096, "CHAR", "v" * 65536)
    for name, value in [("", ""), ("n" * 4097, ""), ("n", "v" * 65537)]:
        with refused("BAD_PARAM", "must be from"):
            knob(name, "CHAR", value)
    with refused("BAD_PARAM", "1024"):
        open_config().set("ENGINECFG_KNOB_CHOICES", DESCRIPTOR, [knob("fuse", "INT64", 0)] * 1025)


def test_choice_reads_back_with_the_type_it_was_given():
    assert knob("a", "DOUBLE", 0.5).one("KNOB_CHOICE_KNOB_VALUE", "DOUBLE") == 0.5
    assert knob("a", "CHAR", "on").get("KNOB_CHOICE_KNOB_VALUE", "CHAR") == b"on\0"
    with refused("BAD_PARAM"):
        knob("a", "DOUBLE", 0.5).one("KNOB_CHOICE_KNOB_VALUE", "INT64")


CONSTRAINT_TAGS = {
    "VALID_VALUES_STRING": "CHAR",
    "STRING_MAX_LENGTH": "INT32",
    "DEPRECATED": "BOOLEAN",
}
TAGS = {int: "INT64", float: "DOUBLE", bytes: "CHAR", list: "INT64"}


def tag_of(name, value):
    return CONSTRAINT_TAGS.get(name) or TAGS[type(value)]


def info_with(default, constraints):
    info = open_knob_info(TAGS[type(default)], default)
    for name, value in constraints.items():
        info.set(f"KNOB_INFO_{name}", tag_of(name, value), value)
    return info


@pytest.mark.parametrize(
    ("default", "constraints"),
    [
        (5, {"MINIMUM_VALUE": -1, "MAXIMUM_VALUE": 9, "STRIDE": 3, "VALID_VALUES_INT": [2, 5]}),
        (MOST, {"MINIMUM_VALUE": -MOST, "MAXIMUM_VALUE": MOST, "STRIDE": 2}),
        (0.5, {"MINIMUM_VALUE": 0.0, "MAXIMUM_VALUE": 1.0, "DEPRECATED": True}),
        (b"on", {"VALID_VALUES_STRING": b"off\0on\0", "STRING_MAX_LENGTH": 3}),
    ],
)
def test_knob_info_reads_back(default, constraints):
    info, tag = info_with(default, constraints).finalize(), TAGS[type(default)]
    assert info.one("KNOB_INFO_DEFAULT_VALUE_TYPE", "INT64") == C[f"TYPE_{tag}"]
    assert info.get("KNOB_INFO_DEFAULT_VALUE", tag) == (b"on\0" if tag == "CHAR" else [default])
    for name, value in constraints.items():
        expected = value if isinstance(value, list | bytes) else [value]
        assert info.get(f"KNOB_INFO_{name}", tag_of(name, value)) == expected


def test_unset_constraints_count_zero():
    info = open_knob_info().finalize()
    for name in (
        "MINIMUM_VALUE",
        "MAXIMUM_VALUE",
        "STRIDE",
        "VALID_VALUES_INT",
        "VALID_VALUES_STRING",
        "STRING_MAX_LENGTH",
    ):
        assert info.count(f"KNOB_INFO_{name}", tag_of(name, 0)) == 0


@pytest.mark.parametrize(
    ("default", "constraints", "cause"),
    [
        (0, {"MINIMUM_VALUE": 0}, "or neither"),
        (0, {"MINIMUM_VALUE": 1, "MAXIMUM_VALUE": 0}, "above its maximum"),
        (0, {"MINIMUM_VALUE": 0.0, "MAXIMUM_VALUE": 1.0}, "does not suit"),
        (3, {"MINIMUM_VALUE": 0, "MAXIMUM_VALUE": 2}, "from 0 to 2"),
        (2, {"MINIMUM_VALUE": 1, "MAXIMUM_VALUE": 5, "STRIDE": 2}, "steps of 2"),
        (0, {"STRIDE": 0}, "not positive"),
        (0, {"VALID_VALUES_INT": [1, 2]}, r"one of \[1, 2\]"),
        (0, {"STRING_MAX_LENGTH": 3}, "takes an INT64"),
        (0.5, {"STRIDE": 1}, "takes a DOUBLE"),
        (float("nan"), {"MINIMUM_VALUE": 0.0, "MAXIMUM_VALUE": 1.0}, "not nan"),
        (b"on", {"VALID_VALUES_STRING": b"off\0"}, "does not list"),
        (b"on", {"STRING_MAX_LENGTH": 1}, "at most 1"),
    ],
)
def test_knob_info_that_contradicts_itself_is_refused(default, constraints, cause):
    with refused("BAD_PARAM", cause):
        info_with(default, constraints).finalize()


def test_knob_descriptors_need_a_name_and_a_value():
    for kind, name in [("KNOB_INFO", "KNOB_INFO_TYPE"), ("KNOB_CHOICE", "KNOB_CHOICE_KNOB_TYPE")]:
        with refused("BAD_PARAM", name):
            create(kind).finalize()
        with refused("BAD_PARAM", "_VALUE"):
            create(kind).set(name, "CHAR", "a").finalize()


@pytest.mark.parametrize("on_gpu", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_profiling_measures_from_start_to_stop(on_gpu, request):
    handle = Handle(request.getfixturevalue("gpu_device") if on_gpu else "cpu")
    before = time.perf_counter()
    control = timer("START", "DEVICE_SYNC", handle=handle)
    time.sleep(0.02)
    control.set("PROFILING_STOP_EXT", "BOOLEAN", False).set(
        "PROFILING_DEVICE_SYNC_EXT", "BOOLEAN", True
    )
    outside = (time.perf_counter() - before) * 1e3
    time.sleep(0.02)
    assert 19 < control.finalize().one("PROFILING_ELAPSED_MS_EXT", "FLOAT") < outside + 1


@pytest.mark.parametrize(
    "actions", [["STOP"], ["START", "START"], ["START", "STOP", "STOP"], ["START", "STOP", "START"]]
)
def test_profiling_events_come_once_and_in_order(actions):
    control = timer(*actions[:-1])
    with refused("BAD_PARAM", actions[-1]):
        control.set(f"PROFILING_{actions[-1]}_EXT", "BOOLEAN", True)


def test_profiling_needs_its_handle_first_and_both_events():
    for action in ("START", "DEVICE_SYNC"):
        with refused("BAD_PARAM", "HANDLE"):
            create("PROFILING_CONTROL").set(f"PROFILING_{action}_EXT", "BOOLEAN", True)
    with refused("BAD_PARAM", "STOP"):
        timer("START").finalize()
    with refused("BAD_PARAM", "started"):
        timer("START").set("PROFILING_HANDLE_EXT", "HANDLE", Handle())


def test_tuning_record_is_found_under_its_key_and_has_a_limit(tmp_path, monkeypatch):
    def find(key):
        return c_abi.read_sized("hipdnnFindTuning_ext", Handle(), key)

    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path))
    for record in (b"first", b"r" * 65535):
        c_abi.call("hipdnnStoreTuning_ext", Handle(), b"../key", record)
        assert (find(b"../key"), find(b"another")) == (record + b"\0", b"\0")
    for key, record in [(b"", b"r"), (b"k", b""), (b"k" * 65536, b"r"), (b"k", b"r" * 65536)]:
        with refused("BAD_PARAM", "from 1 to 65535"):
            c_abi.call("hipdnnStoreTuning_ext", Handle(), key, record)
    c_abi.call("hipdnnClearKernelCache_ext")
    assert list(tmp_path.iterdir()) == []
