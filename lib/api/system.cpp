// The entry point that says which devices and compilers this process can use, and why it cannot use
// the others.
#include <nlohmann/json.hpp>

#include "api/boundary.hpp"
#include "hipdnn_ext.h"
#include "runtime/gpu_device.hpp"
#include "runtime/thread_pool.hpp"

using namespace hipdnn;

namespace {

using Json = nlohmann::ordered_json;

// What `look` throws, or else nothing.
template <class Look>
std::string problem_of(Look look) {
  try {
    look();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

Json describe(const GpuDevice& gpu) {
  const Target& target = gpu.target();
  return {{"device", gpu.name()},
          {"arch", target.arch},
          {"multiprocessors", target.multiprocessors},
          {"problem", problem_of([&] { gpu.compiler().options(target); })}};
}

// `any_compiler` serves where there is no GPU whose driver would choose one.
Json describe(const char* name, GpuDriver& (*start)(), const Compiler& (*any_compiler)()) {
  Json gpus = Json::array();
  const GpuDevice* last = nullptr;
  const std::string driver_problem = problem_of([&] {
    GpuDriver& driver = start();
    for (int ordinal = 0; ordinal < driver.count(); ++ordinal) {
      last = &static_cast<const GpuDevice&>(driver.open(ordinal));
      gpus.push_back(describe(*last));
    }
  });
  std::string compiler;
  const std::string compiler_problem =
      problem_of([&] { compiler = (last ? last->compiler() : any_compiler()).identity(); });
  return {{"platform", name},
          {"gpus", gpus},
          {"driver_problem", driver_problem},
          {"compiler", compiler},
          {"compiler_problem", compiler_problem}};
}

std::string describe_system() {
  const Json cuda = describe("cuda", cuda_driver, []() -> const Compiler& { return nvrtc(); });
  const Json system = {{"cpu_threads", thread_count()},
                       {"platforms", {cuda, describe("hip", hip_driver, hiprtc)}}};
  return system.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

hipdnnStatus_t hipdnnDescribeSystem_ext(size_t capacity, size_t* size, char* json) {
  return guarded([&] { copy_out(describe_system(), capacity, size, json); });
}
