#include "runtime/cpus.hpp"

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <thread>

#include "runtime/shared_library.hpp"

namespace hipdnn {
namespace {

// OpenMP takes its places from the mask that the process had, so they respect taskset and cpusets.
void add_places(const SharedLibrary& openmp, const cpu_set_t& mask, cpu_set_t& cpus) {
  if (!openmp.has("omp_get_place_proc_ids")) return;
  const int places = openmp.function<int()>("omp_get_num_places")();
  for (int place = 0; place < places; ++place) {
    std::vector<int> ids(openmp.function<int(int)>("omp_get_place_num_procs")(place));
    openmp.function<void(int, int*)>("omp_get_place_proc_ids")(place, ids.data());
    cpu_set_t members{};
    for (const int id : ids) CPU_SET(id, &members);
    if (place == 0 && !CPU_EQUAL(&members, &mask)) return;  // someone else chose the mask
    CPU_OR(&cpus, &cpus, &members);
  }
}

// No limit is "max" in v2, and -1 in v1.
std::optional<int64_t> quota_of(const std::string& group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group + "/cpu.max") >> quota >> period)) {
    std::ifstream(group + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(group + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  return (quota - 1) / period + 1;
}

}  // namespace

cpu_set_t usable_cpus() {
  cpu_set_t mask{};
  if (sched_getaffinity(0, sizeof mask, &mask) != 0) {  // there are more CPUs than a set holds
    for (unsigned id = 0; id < std::thread::hardware_concurrency(); ++id) CPU_SET(id, &mask);
  }
  constexpr const char* kBindingVariables[] = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY",
                                               "KMP_AFFINITY"};
  if (std::ranges::none_of(kBindingVariables, std::getenv)) return mask;
  cpu_set_t cpus = mask;
  for (const char* name : {"libgomp", "libomp.", "libomp-", "libiomp5"}) {
    for (const Path& path : loaded_libraries(name)) add_places({{path}, ""}, mask, cpus);
  }
  return cpus;
}

int usable_cpu_count() {
  static const int64_t quota = cpu_quota().value_or(INT64_MAX);
  const cpu_set_t cpus = usable_cpus();
  return int(std::clamp<int64_t>(CPU_COUNT(&cpus), 1, quota));
}

// Paths are strings here, since libstdc++ crashes if an allocation fails while it joins two.
std::optional<int64_t> cpu_quota(const std::string& root) {
  std::optional<int64_t> lowest;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, name; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, name);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container's mount may start at its own group, so the deeper folders may not exist.
    for (size_t end = name.size();; end = name.rfind('/', end - 1)) {
      if (const auto quota = quota_of(mount + name.substr(0, end)))
        lowest = std::min(*quota, lowest.value_or(*quota));
      if (end == 0 || end == name.npos) break;
    }
  }
  return lowest;
}

}  // namespace hipdnn
