"""The disk cache, seen by counting how often fresh processes run the compiler."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import simulator

from runtime import buffer_of, kernel, probe


class Cache:
    def __init__(self, tmp_path):
        self.folder = tmp_path / "made" / "on demand"
        self.tally = tmp_path / "tally"
        self.tally.touch()

    def launch(self, body, target="gfx942"):
        variables = simulator.environment(target)
        variables["HIPDNN_CACHE_DIR"] = str(self.folder)
        variables["SIMULATOR_COMPILE"] = (
            f"echo >>'{self.tally}' && {variables['SIMULATOR_COMPILE']}"
        )
        return probe("run", "hip:0", 1, 64, 0, kernel=kernel(body), variables=variables)

    def run(self, value=1, target="gfx942"):
        assert buffer_of(self.launch(f"buffer[0] = {value};", target))[0] == value

    @property
    def compiles(self):
        return len(self.tally.read_text())

    @property
    def entry(self):
        (only,) = self.folder.iterdir()
        return only


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path)


def test_a_second_process_compiles_nothing(cache):
    cache.run()
    cache.run()
    assert cache.compiles == 1


def test_the_text_and_the_target_are_in_the_key(cache):
    cache.run(1)
    cache.run(2)
    cache.run(1, "gfx1100")
    assert cache.compiles == 3


def test_processes_that_start_together_compile_once(cache):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(cache.run, 6 * [1]))
    assert cache.compiles == 1
    assert {path.name for path in cache.entry.iterdir()} == {
        "source.hip",
        "binary",
        "log",
        "checksum",
    }


@pytest.mark.parametrize("name", ["source.hip", "binary", "checksum"])
@pytest.mark.parametrize("damage", ["truncated", "changed", "deleted"])
def test_a_corrupt_entry_is_a_miss_and_is_replaced(cache, name, damage):
    cache.run()
    path = cache.entry / name
    data = path.read_bytes()
    path.unlink()
    if damage != "deleted":
        path.write_bytes(data[:-2] + (b"?!" if damage == "changed" else b""))
    cache.run()
    cache.run()
    assert cache.compiles == 2


def test_an_entry_that_others_can_write_is_not_run(cache):
    cache.run()
    cache.entry.chmod(0o777)
    cache.run()
    assert cache.compiles == 2


def test_a_cache_that_cannot_be_written_only_costs_time(cache):
    cache.folder.parent.touch()  # a file in the way stops root too, which permissions would not
    cache.run()
    cache.run()
    assert cache.compiles == 2


def test_a_failure_carries_the_log_and_the_source_and_is_not_cached(cache):
    cache.launch("not_declared();")
    before = cache.compiles
    message = cache.launch("not_declared();").stderr
    saved = Path(re.search("Its source is (.*), beside", message)[1])
    assert "not_declared" in message
    assert "not_declared();" in saved.read_text()
    assert cache.compiles > before


def test_an_include_is_expanded_once():
    text = probe(
        "expand", kernel='#include "common/platform.h"\n#include "common/dropout.h"'
    ).stdout
    assert "#include" not in text
    assert text.count("#define HIPDNN_FILE_COMMON_PLATFORM_H") == 1


def test_an_include_in_a_skipped_branch_still_counts_later():
    include = '#include "common/platform.h"\n'
    source = kernel(
        "buffer[0] = hipdnn::ceil_div(7, 2);", before=f"#if 0\n{include}#endif\n{include}"
    )
    result = probe(
        "run", "hip:0", 1, 64, 0, kernel=source, variables=simulator.environment("gfx942")
    )
    assert buffer_of(result)[0] == 4


def test_an_include_from_outside_is_refused():
    assert "cuda_fp16.h" in probe("expand", kernel="#include <cuda_fp16.h>").stderr
