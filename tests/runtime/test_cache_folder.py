"""The cache's folder under pressure: its size, its neighbours, races, kills and bad disks.

The probe's compiler takes no time here, and each entry has a little over 100,000 bytes.
"""

import json
import os
import random
import resource
import signal
import string
import time
from concurrent.futures import ThreadPoolExecutor

import c_abi
import pytest

from runtime import probe

MIB = 1 << 20
LETTERS = string.ascii_letters


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HIPDNN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("HIPDNN_CACHE_MAX_MIB", "1")
    return tmp_path / "cache"


def compiles(words, **options):
    """Fetches a kernel for each word, in a new process, and counts those that were compiled."""
    result = probe("cache", kernel=" ".join(words), **options)
    assert result.returncode == 0, result.stderr
    return result.stdout.count("compiled")


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.glob("*/*"))


def info():
    return json.loads(c_abi.read_sized("hipdnnGetKernelCacheInfo_ext")[:-1])


def age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def full_disk():
    small_files()
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)


def test_the_entries_used_longest_ago_make_room(folder):
    assert compiles(LETTERS[:10]) == 10
    for entry in folder.iterdir():
        age(entry, 100 - LETTERS.index((entry / "binary").read_text()[0]))
    assert compiles("a" + "XY") == 2
    assert bytes_in(folder) <= MIB
    assert compiles("adefghijXY") == 0
    assert compiles("bc") == 2


@pytest.mark.parametrize("limit", ["0", "-1", "1.5", "1G", "99999999999"])
def test_a_bad_limit_is_refused(folder, limit):
    result = probe("cache", kernel="a", variables={"HIPDNN_CACHE_MAX_MIB": limit})
    assert f'HIPDNN_CACHE_MAX_MIB is "{limit}"' in result.stderr


def test_the_library_describes_and_clears_its_cache(folder):
    assert info() == {"folder": str(folder), "entries": 0, "bytes": 0, "limit_bytes": MIB}
    c_abi.call("hipdnnClearKernelCache_ext")
    assert not folder.exists()
    compiles("abc")
    assert (info()["entries"], info()["bytes"]) == (3, bytes_in(folder))
    c_abi.call("hipdnnClearKernelCache_ext")
    assert list(folder.iterdir()) == []


def test_other_files_in_the_folder_are_left_alone(folder, tmp_path):
    outside = tmp_path / "outside"
    theirs = [folder / "notes" / "log", folder / "my-build-2024" / "binary", outside / "binary"]
    theirs += [
        folder / "data.lock",
        folder / "k-sm_80-1f.tar.gz",
        folder / "k-sm_80-1f.backup" / "binary",
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(2 * MIB))
        age(path.parent, 10**6)
    (folder / "k-sm_80-2f").symlink_to(outside)
    assert compiles([*LETTERS[:15], "o", "clear"]) == 15
    assert all(path.exists() for path in theirs)
    assert len(list(folder.iterdir())) == 6


def test_processes_may_fetch_evict_and_clear_at_once(folder):
    def churn(seed):
        return compiles(random.Random(seed).choices([*LETTERS[:20], "clear"], k=100))

    with ThreadPoolExecutor(6) as pool:
        assert 0 < sum(pool.map(churn, range(6))) < 6 * 95
    assert bytes_in(folder) <= MIB
    assert [path.name for path in folder.iterdir() if path.suffix] == []


def test_a_kill_in_the_middle_of_a_write_leaves_no_entry(folder):
    assert probe("cache", kernel="a", preexec_fn=small_files).returncode == -signal.SIGXFSZ
    leftovers = list(folder.iterdir())
    assert len(leftovers) == 2  # a draft and a lock
    assert (info()["entries"], info()["bytes"]) == (0, bytes_in(folder))
    assert compiles("aa") == 1
    (draft,) = filter(os.path.exists, leftovers)
    age(draft, 2 * 3600)
    compiles("b")
    assert not draft.exists()


def test_a_full_disk_only_costs_time(folder):
    compiles("a")
    assert compiles("abb", preexec_fn=full_disk) == 2
    assert len(list(folder.iterdir())) == 1


def test_a_read_only_cache_is_still_read(folder):
    compiles("a")
    for path in (*folder.rglob("*"), folder):
        path.chmod(0o500)
    assert compiles("abb") == 2
    assert "cannot be removed: Permission denied" in probe("cache", kernel="clear").stderr


@pytest.mark.parametrize("umask", [0o000, 0o002, 0o022, 0o027, 0o077])
def test_entries_are_readable_as_the_umask_allows_and_never_writable_by_others(folder, umask):
    compiles("a", umask=umask)
    for path in (folder, *folder.rglob("*")):
        assert path.stat().st_mode & 0o777 == (0o755 if path.is_dir() else 0o644) & ~umask


def test_a_cache_that_root_filled_serves_other_users(folder):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    compiles("a", umask=0o022)
    # The folders above it are closed to others, so the probe starts inside.
    inside = {"cwd": folder, "variables": {"HIPDNN_CACHE_DIR": "."}}
    assert compiles(["nobody", "a", "b"], **inside) == 1
    assert "cannot be removed" in probe("cache", kernel="nobody clear", **inside).stderr


STRAYS = {
    "a file": lambda entry: (entry / ".DS_Store").touch(),
    "a folder": lambda entry: (entry / "old" / "older").mkdir(parents=True),
    "a link to the outside": lambda entry: (entry / "link").symlink_to(entry.parents[1] / "kept"),
}


@pytest.mark.parametrize("stray", STRAYS)
def test_a_stray_file_neither_blocks_its_entry_nor_survives_clearing(folder, stray):
    kept = folder.parent / "kept" / "file"
    kept.parent.mkdir()
    kept.touch()
    compiles("a")
    (entry,) = folder.iterdir()
    STRAYS[stray](entry)
    assert compiles("a") == 0
    (entry / "binary").write_text("damaged")
    assert compiles("aa") == 1
    STRAYS[stray](entry)
    compiles(["clear"])
    assert list(folder.iterdir()) == []
    assert kept.exists()


def test_a_stray_file_that_cannot_be_removed_is_reported_and_blocks_nothing(folder):
    compiles("a")
    (entry,) = folder.iterdir()
    (entry / "closed" / "inner").mkdir(parents=True)
    (entry / "closed").chmod(0o500)
    for _ in range(2):
        assert "cannot be removed: Permission denied" in probe("cache", kernel="clear").stderr
    assert compiles("aa") == 1


def replace(path, make):
    moved = path.rename(path.parents[2] / "moved")
    make(path, moved)


SUSPECT = {
    "writable by others": lambda binary: binary.chmod(0o666),
    "a link": lambda binary: replace(binary, lambda path, moved: path.symlink_to(moved)),
    "a pipe": lambda binary: replace(binary, lambda path, _: os.mkfifo(path)),
    "a terabyte long": lambda binary: os.truncate(binary, 1 << 40),
}


@pytest.mark.parametrize("suspect", SUSPECT)
def test_a_suspect_binary_is_not_loaded_and_is_replaced(folder, suspect):
    compiles("a")
    SUSPECT[suspect](*folder.glob("*/binary"))
    assert compiles("aa") == 1


def test_another_users_entry_is_neither_loaded_nor_removed(folder):
    if os.geteuid() != 0:
        pytest.skip("needs root, to give a file to another user")
    compiles("a")
    (entry,) = folder.iterdir()
    for path in (*entry.iterdir(), entry):
        path.chmod(0o755)
        os.chown(path, 65534, 65534)
    assert compiles(["a", "clear"]) == 1
    assert (entry / "binary").exists()
