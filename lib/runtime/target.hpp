// What planning knows about a device. A target can be named without the device being present.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace hipdnn {

enum class Platform { cpu, cuda, hip };

struct Target {
  Platform platform = Platform::cpu;
  std::string arch;  // "sm_90", "gfx942"; empty for the CPU
  int multiprocessors = 0;
  int lanes = 0;         // threads in a warp or wavefront
  int shared_bytes = 0;  // the most shared memory that one block can have
  int64_t l2_bytes = 0;
};

// What older GPUs lack. kernels/gpu/target.h gives the kernels the same answers.
struct Capabilities {
  bool half_tensor_cores = true, bfloat16_tensor_cores = true;
  bool async_copies = false;  // to shared memory, bypassing the registers
};

// Throws as require_supported() does.
Capabilities capabilities_of(const Target& target);

// A typical GPU of the architecture `arch`. An unknown one is refused with the list of known ones.
Target named_target(std::string_view arch);

// Throws unsupported(), with the way out, for a GPU that our kernels are not written for.
void require_supported(const Target& target);

}  // namespace hipdnn
