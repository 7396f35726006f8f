"""The CPU quota of a cgroup, read from a made-up /proc and /sys."""

import pytest

from runtime import probe


def v1(folder, quota):
    return {f"cpu/{folder}/cpu.cfs_quota_us": quota, f"cpu/{folder}/cpu.cfs_period_us": 100000}


# /proc/self/cgroup, the files under /sys/fs/cgroup, and the CPUs that they allow, or 0 for all.
CASES = {
    "v2 in a container": ("0::/", {"cpu.max": "150000 100000"}, 2),
    "v2 with no limit": ("0::/a", {"a/cpu.max": "max 100000"}, 0),
    "v2 under a lower limit": ("0::/a/b", {"a/cpu.max": "30 10", "a/b/cpu.max": "80 10"}, 3),
    "less than a CPU": ("0::/", {"cpu.max": "1000 100000"}, 1),
    "v1": ("3:cpuset:/b\n2:cpu,cpuacct:/a\n0::/", v1("a", 400000) | v1("b", 100000), 4),
    "v1 in a container": ("2:cpu:/docker/abc", v1(".", 200000), 2),
    "v1 with no limit": ("2:cpu:/", v1(".", -1), 0),
    "no cgroups": ("", {}, 0),
}


@pytest.mark.parametrize("case", CASES)
def test_quota(tmp_path, case):
    groups, files, expected = CASES[case]
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert probe("cpu-quota", tmp_path).stdout == str(expected)
