"""What every test shares: a private kernel cache, the GPU if there is one, and real data."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


# NumPy's spinning threads would slow the engines and other workers. It reads this on import.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# So would OpenMP's, on which PyTorch and hipdnn.torch run.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


# How the reasons begin for the skips that no installed tool can prevent.
UNAVOIDABLE_SKIPS = (
    "needs a GPU",
    "needs the published graph files",
    "needs upstream's test files",
    "needs huge pages",
    # PyPI's torchvision, which timm needs too, cannot be imported beside a CPU build of PyTorch.
    "needs timm",
    "needs torchvision",
)


def pytest_addoption(parser):
    parser.addoption(
        "--require-tools", action="store_true", help="fail if a test skips for want of a tool"
    )
    parser.addoption(
        "--passed",
        type=Path,
        metavar="FILE",
        help="leave out the tests that FILE lists, and add those that pass to it",
    )


def pytest_collection_modifyitems(config, items):
    listing = config.getoption("--passed")
    if listing and listing.exists():
        passed = set(listing.read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if item.nodeid in passed])
        items[:] = [item for item in items if item.nodeid not in passed]


def pytest_terminal_summary(terminalreporter, config):
    if (listing := config.getoption("--passed")) and not hasattr(config, "workerinput"):
        with listing.open("a") as file:
            for report in terminalreporter.stats.get("passed", []):
                if "uses_tools_if_present" not in report.keywords:
                    file.write(f"{report.nodeid}\n")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter is None or not session.config.getoption("--require-tools"):
        return
    for report in reporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        if "gpu" not in report.keywords and not reason.startswith(UNAVOIDABLE_SKIPS):
            reporter.write_line(f"\n{report.nodeid} must not skip: {reason}", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_configure(config):
    # Set in the environment, so that xdist workers and subprocesses share the one cache.
    if "HIPDNN_CACHE_DIR" not in os.environ:
        cache = tempfile.TemporaryDirectory(prefix="hipdnn-test-cache-")
        config.add_cleanup(cache.cleanup)
        os.environ["HIPDNN_CACHE_DIR"] = cache.name


@functools.cache
def find_gpu():
    """The first GPU's name and None, or None and why there is no GPU."""
    import hipdnn

    reasons = []
    for device in ("cuda:0", "hip:0"):
        try:
            hipdnn.Handle(device)
        except hipdnn.HipdnnError as error:
            reasons.append(str(error))
        else:
            return device, None
    return None, " / ".join(reasons)


def require_gpu():
    device, why_not = find_gpu()
    if device is None:
        pytest.skip(f"needs a GPU: {why_not}")
    return device


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        require_gpu()


@pytest.fixture(scope="session")
def gpu_device():
    """The name of this machine's first GPU: "cuda:0" or "hip:0"."""
    return require_gpu()


@pytest.fixture(scope="session")
def simulated():
    """simulated(cls, target) is the session's one `devices.SimulatedEngine` of that kind."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(
            lambda cls, target: stack.enter_context(contextlib.closing(cls(target)))
        )


@pytest.fixture(scope="session")
def gpt2():
    """GPT-2's q, k and v in float16, and o, their causal attention (data/README.md)."""
    import numpy as np

    with np.load(ROOT / "tests/data/gpt2-layer4-attention.npz") as arrays:
        return dict(arrays)


@pytest.fixture(scope="session")
def published_graphs():
    """The folder of graph files that AMD and others published, which we do not redistribute."""
    folder = ROOT.parent / "shared/graphs"
    if not folder.is_dir():
        pytest.skip("needs the published graph files in ../shared/graphs")
    return folder
