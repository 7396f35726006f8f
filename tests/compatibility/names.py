"""Lists the names that later versions must keep: Python's, C's and the command's.

Of Python's, those are the ones that the user docs show, and upstream's. `make names` adds what is
new, but a Python name of upstream's that no page shows is added by hand.

A line of names.txt is a name and, after a tab, what is promised about it: a Python signature, a C
prototype or a number. A later version may add optional parameters, and change nothing else.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import re
import sys
from pathlib import Path

import c_abi
import hipdnn
import typer.main
from pages import USER_PAGES

LISTING = Path(__file__).with_name("names.txt")
MODULES = ["hipdnn", "hipdnn.backend"]
# With what each needs.
OPTIONAL_MODULES = {"hipdnn.jax": "jax", "hipdnn.torch": "torch"}
SPECIAL_METHODS = {"__call__", "__enter__", "__getitem__", "__iter__", "__len__", "__dlpack__"}
# Internal members of the operations' classes, whose names the docs use for other things.
NAMESAKES = {"attributes", "ports", "schema"}


class _Text(str):
    __repr__ = str.__str__


def _default_text(value):
    if value is inspect.Parameter.empty:
        return value
    if isinstance(value, enum.Enum):
        return _Text(value.name)
    return _Text(repr(value) if isinstance(value, bool | int | float | str | None) else "...")


def signature_of(function):
    """Without annotations or `self`, and with only the defaults that are plain values."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ""
    plain = [
        each.replace(annotation=each.empty, default=_default_text(each.default))
        for each in parameters
        if each.name != "self" and not each.name.startswith("_")
    ]
    return str(inspect.Signature(plain))


def _members_of(cls):
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            yield name, f"= {member.value}" if isinstance(member, int) else ""
        return
    ours = [base for base in cls.__mro__ if base.__module__.startswith("hipdnn")]
    names = {name for base in ours for name in (*vars(base), *inspect.get_annotations(base))}
    for base in ours:  # what methods assign
        if "__init__" in vars(base) and not dataclasses.is_dataclass(base):
            names.update(re.findall(r"self\.(\w+)(?::[^=]+)? = ", inspect.getsource(base.__init__)))
    for name in names:
        if not name.startswith("_") or name in SPECIAL_METHODS:
            member = getattr(cls, name, None)
            yield name, signature_of(member) if inspect.isroutine(member) else ""


def python_names(modules):
    seen = set()  # a class with several names has its members listed under the first
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            value, path = getattr(module, name), f"python {module.__name__}.{name}"
            is_class = inspect.isclass(value)
            is_called = not issubclass(value, enum.Enum) if is_class else inspect.isroutine(value)
            yield path, signature_of(value) if is_called and value not in seen else ""
            if is_class and value not in seen:
                seen.add(value)
                yield from ((f"{path}.{member}", rest) for member, rest in _members_of(value))


def c_names():
    for header in hipdnn.include_dir().rglob("*.h"):
        yield f"header {header.name}", ""
        text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.S)
        for name in re.findall(r"#define (HIPDNN_\w+) ", text):
            yield f"c {name}", ""
        text = " ".join(re.sub(r"^\s*#.*", "", text, flags=re.M).split())
        for name, value in re.findall(r"(HIPDNN_\w+) = (\w+)", text):
            yield f"c {name}", f"= {value}"
        for name in set(re.findall(r"\bhipdnn\w+_t\b", text)):
            yield f"c {name}", ""
        prototype = r"_EXPORT ([\w *]+?) ?(hipdnn\w+)\( ?(.*?)\);"
        for result, name, parameters in re.findall(prototype, text):
            types = [re.sub(r" \w+$", "", each) for each in parameters.split(", ")]
            yield f"c {name}", f"{result} ({', '.join(types)})"


def engine_names():
    graph = c_abi.from_binary(
        (LISTING.parents[1] / "serialization/golden/softcap.bin").read_bytes()
    )
    handle = c_abi.Handle()
    yield from ((f"engine {answer['engine']}", "") for answer in graph.explain(handle))
    engine = (
        c_abi.ranked_configs(handle, graph)[0]
        .finalize()
        .one("ENGINECFG_ENGINE", "BACKEND_DESCRIPTOR")
    )
    for knob in engine.get("ENGINE_KNOB_INFO", "BACKEND_DESCRIPTOR"):
        yield f"knob {knob.get('KNOB_INFO_TYPE', 'CHAR')[:-1].decode()}", ""


def command_names(command=None, path="command hipdnn"):
    command = command or typer.main.get_command(importlib.import_module("hipdnn.cli").app)
    yield path, ""
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from ((f"{path} argument {place}", "") for place in range(1, len(arguments) + 1))
    for option in command.params:
        if option not in arguments:
            yield from ((f"{path} {flag}", "") for flag in (*option.opts, *option.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from command_names(subcommand, f"{path} {name}")


def _parameters(signature):
    """The names that can be given by position, those by keyword, and the defaults by name."""
    arguments = ast.parse(f"def f{signature}: ...").body[0].args
    by_position = [each.arg for each in (*arguments.posonlyargs, *arguments.args)]
    by_keyword = {each.arg for each in (*arguments.args, *arguments.kwonlyargs)}
    by_position += ["*"] * bool(arguments.vararg)
    by_keyword |= {"**"} if arguments.kwarg else set()
    named = zip(
        reversed((*arguments.posonlyargs, *arguments.args)),
        reversed(arguments.defaults),
        strict=False,
    )
    defaults = [*named, *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)]
    return (
        by_position,
        by_keyword,
        {each.arg: ast.unparse(value) for each, value in defaults if value},
    )


def keeps(now, promised):
    """Whether every use of what was `promised` still means the same."""
    if not (promised.startswith("(") and now.startswith("(")):
        return promised in ("", now)
    positions, keywords, defaults = _parameters(now)
    old_positions, old_keywords, old_defaults = _parameters(promised)
    added = {*positions, *keywords} - {*old_positions, *old_keywords, "*", "**"}
    return (
        positions[: len(old_positions)] == old_positions
        and old_keywords <= keywords
        and old_defaults.items() <= defaults.items()
        and added <= defaults.keys()
    )


def broken_promises(promised, now):
    return [
        f"{name} was {promise}, and is {now[name]}" if name in now else f"{name} is gone"
        for name, promise in promised.items()
        if name not in now or not keeps(now[name], promise)
    ]


def listed():
    return dict(line.partition("\t")[::2] for line in LISTING.read_text().splitlines())


def documented(names):
    """Those of the Python names that a user's page writes in code, as `Owner.name` or alone."""
    text = "".join(page.read_text() for page in USER_PAGES)
    code = " ".join(re.findall(r"```.*?```|`[^`\n]*`", text, flags=re.S))
    words = set(re.findall(r"\w+", code)) - NAMESAKES
    for name, promise in names:
        *_, owner, last = re.split("[ .]", name)
        is_shown = f"{owner}.{last}" in code if last.isupper() else {owner, last} <= words
        if is_shown:
            is_constructed = f"{last}(" in code or not last[0].isupper() or last.isupper()
            yield name, promise if is_constructed else ""


def main():
    in_python = dict(python_names([*MODULES, *OPTIONAL_MODULES]))
    others = dict([*c_names(), *engine_names(), *command_names()])
    before, now = listed(), in_python | others
    if broken := broken_promises(before, now):
        sys.exit("\n".join(["The listing is unchanged, since these would be lost:", *broken]))
    kept = {name: promise and now[name] for name, promise in before.items()}
    after = dict(documented(in_python.items())) | kept | others
    LISTING.write_text("".join(f"{name}\t{after[name]}".rstrip() + "\n" for name in sorted(after)))
    print(f"{LISTING} has {len(after)} names, of which {len(after) - len(before)} are new")


if __name__ == "__main__":
    main()
