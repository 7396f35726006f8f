"""The README and the pages in docs/ are true: their Python runs, and their links lead somewhere."""

import importlib.util
import re
import subprocess
import sys

import pytest
from pages import PAGES, ROOT, script_of

OPTIONAL_PACKAGES = ("cupy", "jax", "torch", "transformers")


def skip_without_the_packages_of(script):
    for package in OPTIONAL_PACKAGES:
        is_used = re.search(rf"\b(import |from |hipdnn\.){package}\b", script)
        if is_used and importlib.util.find_spec(package) is None:
            pytest.skip(f"needs {package}: make tools")


def scripts():
    for page in PAGES:
        anywhere, on_a_gpu = script_of(page), script_of(page, gpu=True)
        if anywhere:
            yield pytest.param(anywhere, id=page.name)
        if on_a_gpu != anywhere:
            yield pytest.param(on_a_gpu, id=f"{page.name}-gpu", marks=pytest.mark.gpu)


@pytest.mark.parametrize("script", list(scripts()))
def test_python_blocks_run(script, tmp_path):
    skip_without_the_packages_of(script)
    (tmp_path / "page.py").write_text(script)
    subprocess.run([sys.executable, "page.py"], cwd=tmp_path, check=True, timeout=300)


@pytest.mark.full
def test_the_readmes_switch_runs():
    """It is fenced as `py`, since it needs extras and downloads a model."""
    pytest.importorskip("transformers", reason="needs Transformers: pip install transformers")
    (script,) = re.findall(r"^```py\n(.*?)^```$", (ROOT / "README.md").read_text(), re.M | re.S)
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_files_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
