"""The package's modules import one another in one direction only."""

import ast
import graphlib
import importlib.util
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "python"


def imports_in(root):
    """What each module imports, anywhere: under TYPE_CHECKING and inside functions too."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }
    imports = {module: set() for module in paths}
    for module, path in paths.items():
        package = module if path.stem == "__init__" else module.rpartition(".")[0]
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imports[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{base}.{alias.name}" for alias in node.names)
                imports[module] |= {name if name in paths else base for name in names}
    return {module: imported & paths.keys() for module, imported in imports.items()}


def between_folders(imports):
    """The same, among the folders and modules at the top of the package."""
    folded = {}
    for module, imported in imports.items():
        top, *others = (".".join(name.split(".")[:2]) for name in (module, *imported))
        folded.setdefault(top, set()).update(set(others) - {top})
    return folded


def test_no_import_circle():
    imports = imports_in(SOURCE)
    assert "hipdnn.ops.tensor" in imports["hipdnn.ops.operation"]
    graphlib.TopologicalSorter(imports).prepare()
    graphlib.TopologicalSorter(between_folders(imports)).prepare()


def test_a_circle_is_found_wherever_its_imports_stand(tmp_path):
    (tmp_path / "p").mkdir()
    (tmp_path / "p/a.py").write_text("if TYPE_CHECKING:\n    from .b import B")
    (tmp_path / "p/b.py").write_text("def later():\n    from . import a")
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports_in(tmp_path)).prepare()
