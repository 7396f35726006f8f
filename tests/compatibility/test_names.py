"""No name that a release documents, or shares with upstream, has gone or changed its meaning."""

import pytest

from compatibility import names


def promised(*prefixes):
    found = {name: rest for name, rest in names.listed().items() if name.startswith(prefixes)}
    assert found
    return found


def test_python_names_stay():
    optional = tuple(f"python {module}." for module in names.OPTIONAL_MODULES)
    core = {
        name: rest for name, rest in promised("python ").items() if not name.startswith(optional)
    }
    assert names.broken_promises(core, dict(names.python_names(names.MODULES))) == []


def test_python_names_that_need_other_packages_stay():
    for package in names.OPTIONAL_MODULES.values():
        pytest.importorskip(package, reason=f"needs {package}: make tools")
    now = dict(names.python_names([*names.MODULES, *names.OPTIONAL_MODULES]))
    assert names.broken_promises(promised("python "), now) == []


def test_c_names_stay():
    assert names.broken_promises(promised("c ", "header "), dict(names.c_names())) == []


def test_engines_and_knobs_stay():
    assert names.broken_promises(promised("engine ", "knob "), dict(names.engine_names())) == []


def test_the_commands_flags_stay():
    assert names.broken_promises(promised("command "), dict(names.command_names())) == []


@pytest.mark.parametrize(
    ("now", "is_kept"),
    [
        ("(a, b=1, *, c=None)", True),
        ("(a, b=1, d=2, *, c=None, e=3, **more)", True),
        ("(a=0, b=1, c=None)", True),
        ("(a, b=1)", False),
        ("(x, b=1, *, c=None)", False),
        ("(a, d=2, b=1, *, c=None)", False),
        ("(a, *, b=1, c=None)", False),
        ("(a, /, b=1, *, c=None)", False),
        ("(a, b=2, *, c=None)", False),
        ("(a, b=1, *, c)", False),
        ("(a, b=1, *, c=None, d)", False),
        ("", False),
    ],
)
def test_what_counts_as_keeping_a_signature(now, is_kept):
    broken = names.broken_promises({"f": "(a, b=1, *, c=None)"}, {"f": now})
    assert (broken == []) == is_kept


def test_a_name_that_is_gone_or_renumbered_is_reported():
    assert len(names.broken_promises({"a": "", "b": "= 1"}, {"b": "= 2", "c": ""})) == 2
