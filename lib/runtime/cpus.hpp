// The CPUs that the library's threads may use.
#pragma once

#include <sched.h>

#include <optional>
#include <string>

namespace hipdnn {

// The calling thread's affinity mask. With OMP_PROC_BIND, OpenMP pins the main thread to its first
// place, and new threads inherit that. The mask is then widened to all of OpenMP's places.
cpu_set_t usable_cpus();

// The number of those, or the cgroup's CPU quota if that is less. At least 1.
int usable_cpu_count();

// The lowest CPU quota, rounded up, of the process's cgroup (v1 or v2) and its ancestors. `root` is
// where /proc and /sys are found.
std::optional<int64_t> cpu_quota(const std::string& root = "");

}  // namespace hipdnn
