"""Finds the graphs at a path: a file, one of upstream's bundles or sweeps, or a folder of them."""

from __future__ import annotations

import functools
import glob
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from .._errors import InvalidGraphError
from .._graph.files import is_json
from .._graph.graph import Graph
from .._plans.saved_plans import describe_plan, is_container_with_plan
from ._common import named, report

_SIDECARS = (".meta.json", "support.json")
_PLACEHOLDER = re.compile(r"\$\{case\.([^}]+)\}")
_PER_TENSOR = ("dims", "strides", "data_type")  # These never come from a case's shared values.
_CASE_KEYS = {"id", "values", "metadata", "golden", "tensor_patches", "absent_tensors"}
_LARGEST_FILE = 64 << 20  # The library's limit on a serialized graph.


class Case(NamedTuple):
    name: str
    contents: Callable[[], bytes]  # A graph in either format, a saved plan or a container.
    data: str | None = None  # What the path of each tensor<uid>.bin begins with.
    id: str | None = None  # In its sweep.
    files: tuple[Path, ...] = ()  # Those that make it up, besides the tensors'.

    def graph(self) -> Graph:
        contents = self.contents()
        plan = describe_plan(contents)
        if plan is None or is_container_with_plan(contents):
            return Graph.deserialize(None, contents)
        if plan.graph is None:
            raise InvalidGraphError("it is a plugin's saved plan, which does not hold its graph")
        return Graph.from_json(plan.graph)

    def load(self) -> Graph:
        """The graph, with a word if the file holds more."""
        graph, contents = self.graph(), self.contents()
        if not is_json(contents) and (describe_plan(contents) or is_container_with_plan(contents)):
            report("only its graph is used, and its saved plan is left out", self.name)
        return graph

    def tensor_file(self, uid: int) -> Path | None:
        path = Path(f"{self.data}tensor{uid}.bin")
        return path if self.data is not None and path.exists() else None


def find_cases(path: Path, case_id: str | None = None) -> list[Case]:
    cases = _in_folder(path) if path.is_dir() else _in_file(path)
    if case_id is not None:
        ids = [case.id for case in cases if case.id is not None]
        cases = [case for case in cases if case.id == case_id]
        if not cases:
            known = f"its cases are {', '.join(ids[:10])}" if ids else "it holds no sweep"
            raise InvalidGraphError(f"{path} has no case {case_id}: {known}")
    if not cases:
        raise InvalidGraphError(f"{path} holds no graph")
    return cases


def files_at(path: Path) -> Iterator[Path]:
    """Every file that the graphs at a path are made of, whichever case is chosen."""
    yield from path.rglob("*.json")  # Those of a folder that are left out, too.
    for case in _in_folder(path, report=lambda _: None) if path.is_dir() else _in_file(path):
        yield from case.files
        if case.data is not None:
            yield from map(Path, glob.glob(f"{glob.escape(case.data)}tensor*.bin"))


def one_case(path: Path, case_id: str | None) -> Case:
    case, *others = find_cases(path, case_id)
    if others:
        way = f"choose one, as with --case {case.id}" if case.id else "name one of its files"
        raise InvalidGraphError(f"{path} holds {1 + len(others)} graphs: {way}")
    return case


def read_graph(path: Path, case_id: str | None) -> Graph:
    case = one_case(path, case_id)
    with named(case.name):
        return case.load()


def _in_folder(folder: Path, report: Callable[[str], None] = report) -> list[Case]:
    cases = []
    for path in sorted(folder.rglob("*.json")):
        sweep = _sweep_of(path)
        if sweep not in (None, path):
            if sweep and not sweep.exists():
                report(f"{path} is left out: it is a template, and {sweep.name} is not beside it")
        elif not path.name.endswith(_SIDECARS):
            cases += _in_file(path)
    return cases


def _sweep_of(path: Path) -> Path | None:
    """The sweep file that a template or a sweep belongs to."""
    if path.name in ("graph.template.json", "sweep.json"):
        return path.with_name("sweep.json")
    stem = re.fullmatch(r"(.*)\.(template|sweep)\.json", path.name)
    return path.with_name(f"{stem[1]}.sweep.json") if stem else None


def _in_file(path: Path) -> list[Case]:
    path.stat()  # so that a missing file is called that
    sweep = _sweep_of(path)
    if sweep is None:
        data = f"{path.parent / path.stem}."
        files = path, *(Path(data + end.lstrip(".")) for end in _SIDECARS)
        read = functools.cache(functools.partial(_read, path))  # A pipe can be read only once.
        return [Case(str(path), read, data, files=files)]
    if not sweep.exists():
        raise InvalidGraphError(f"{path} is a template, and needs {sweep.name} beside it")
    stem = sweep.name.removesuffix("sweep.json") or "graph."
    template_file = sweep.with_name(f"{stem}template.json")
    template, document = _read_json(template_file), _read_json(sweep)
    with named(sweep):
        if _member(document, "version", int, 1) not in (1, 2):
            raise InvalidGraphError(f"version {document['version']} is not known; 1 and 2 are")
        cases = _member(document, "cases", list)
        return [_sweep_case(sweep, template_file, template, case) for case in cases]


def _read(path: Path) -> bytes:
    with path.open("rb") as file:
        contents = file.read(_LARGEST_FILE + 1)
    if len(contents) > _LARGEST_FILE:
        raise InvalidGraphError(f"{path} is larger than the limit of {_LARGEST_FILE >> 20} MiB")
    return contents


def _read_json(path: Path) -> Any:
    contents = _read(path)
    try:
        return json.loads(contents)
    except (ValueError, RecursionError) as error:
        raise InvalidGraphError(f"{path} is not JSON: {error}") from None


def _member(owner: Any, key: str, kind: type, default: Any = None) -> Any:
    if not isinstance(owner, dict):
        raise InvalidGraphError(f'expected an object with "{key}", not {json.dumps(owner):.40}')
    value = default if owner.get(key) is None else owner[key]
    if not isinstance(value, kind):
        wanted = {int: "an integer", str: "a string", list: "an array", dict: "an object"}[kind]
        raise InvalidGraphError(f'"{key}" must be {wanted}, not {json.dumps(value):.40}')
    return value


def _sweep_case(sweep: Path, template_file: Path, template: Any, case: Any) -> Case:
    case_id, data = _member(case, "id", str), None
    files = [sweep, template_file, sweep.with_name("support.json")]
    if golden := _member(case, "golden", dict, {}):
        listing = sweep.parent / _member(golden, "path", str)
        data = f"{listing if listing.is_dir() else listing.parent}/"
        files.append(listing)
    expand = functools.partial(_expand, template, case)
    return Case(f"{sweep}, case {case_id}", expand, data, case_id, tuple(files))


def _expand(template: Any, case: dict[str, Any]) -> bytes:
    if unknown := case.keys() - _CASE_KEYS:
        raise InvalidGraphError(f'the key "{min(unknown)}" is not known')
    values = _member(case, "values", dict, {})
    own = {_member(each, "uid", int): each for each in _member(values, "tensors", list, [])}
    absent = _member(case, "absent_tensors", list, [])

    def fill(part: Any, uid: int | None, depth: int) -> Any:
        if depth > 32:
            raise InvalidGraphError("the template is nested more than 32 deep")
        if isinstance(part, list):
            kept = (x for x in part if not (isinstance(x, dict) and x.get("uid") in absent))
            return [fill(each, uid, depth + 1) for each in kept]
        if isinstance(part, dict):
            uid = part["uid"] if isinstance(part.get("uid"), int) else uid
            return {
                key: None
                if key.endswith("_tensor_uid") and each in absent
                else fill(each, uid, depth + 1)
                for key, each in part.items()
            }
        if isinstance(part, str) and (placeholder := _PLACEHOLDER.fullmatch(part)):
            return _look_up(placeholder[1], uid, own.get(uid, {}), values)
        return part

    graph = fill(template, None, 0)
    for patch in _member(case, "tensor_patches", list, []):
        _apply(patch, _member(graph, "tensors", list))
    return json.dumps(graph).encode()


def _look_up(path: str, uid: int | None, own: Any, shared: Any) -> Any:
    for value in (own,) if uid is not None and path in _PER_TENSOR else (own, shared):
        try:
            return functools.reduce(lambda owner, key: owner[key], path.split("."), value)
        except (KeyError, TypeError):
            continue
    owner = "" if uid is None else f" of tensor {uid}"
    raise InvalidGraphError(f"there is no value for ${{case.{path}}}{owner}")


def _apply(patch: Any, tensors: list[Any]) -> None:
    uid = _member(patch, "uid", int)
    tensor = next((each for each in tensors if _member(each, "uid", int) == uid), None)
    if tensor is None:
        raise InvalidGraphError(f"a patch is for tensor {uid}, which the template lacks")
    tensor.update(_member(patch, "set", dict, {}))
    for key in _member(patch, "remove", list, []):
        tensor.pop(str(key), None)
