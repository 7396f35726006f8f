#include "runtime/target.hpp"

#include <vector>

#include "support/error.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

constexpr int KiB = 1024;
constexpr int MiB = 1024 * KiB;

const std::vector<Target>& known_targets() {
  // RDNA counts workgroup processors, of two compute units each, as HIP does.
  static const std::vector<Target> targets = {
      {Platform::cuda, "sm_75", 40, 32, 64 * KiB, 4 * MiB},       // T4
      {Platform::cuda, "sm_80", 108, 32, 163 * KiB, 40 * MiB},    // A100
      {Platform::cuda, "sm_86", 82, 32, 99 * KiB, 6 * MiB},       // RTX 3090
      {Platform::cuda, "sm_89", 128, 32, 99 * KiB, 72 * MiB},     // RTX 4090
      {Platform::cuda, "sm_90", 132, 32, 227 * KiB, 50 * MiB},    // H100 SXM
      {Platform::cuda, "sm_100", 148, 32, 227 * KiB, 126 * MiB},  // B200
      {Platform::cuda, "sm_103", 148, 32, 227 * KiB, 126 * MiB},  // B300
      {Platform::cuda, "sm_120", 170, 32, 99 * KiB, 96 * MiB},    // RTX 5090
      {Platform::cuda, "sm_121", 48, 32, 99 * KiB, 24 * MiB},     // GB10
      {Platform::hip, "gfx908", 120, 64, 64 * KiB, 8 * MiB},      // MI100
      {Platform::hip, "gfx90a", 104, 64, 64 * KiB, 8 * MiB},      // MI210
      {Platform::hip, "gfx942", 304, 64, 64 * KiB, 4 * MiB},      // MI300X
      {Platform::hip, "gfx950", 256, 64, 160 * KiB, 4 * MiB},     // MI355X
      {Platform::hip, "gfx1030", 40, 32, 64 * KiB, 4 * MiB},      // RX 6900 XT
      {Platform::hip, "gfx1100", 48, 32, 64 * KiB, 6 * MiB},      // RX 7900 XTX
      {Platform::hip, "gfx1101", 30, 32, 64 * KiB, 4 * MiB},      // RX 7800 XT
      {Platform::hip, "gfx1102", 16, 32, 64 * KiB, 2 * MiB},      // RX 7600
      {Platform::hip, "gfx1103", 6, 32, 64 * KiB, 2 * MiB},       // Radeon 780M
      {Platform::hip, "gfx1150", 8, 32, 64 * KiB, 2 * MiB},       // Radeon 890M
      {Platform::hip, "gfx1151", 20, 32, 64 * KiB, 2 * MiB},      // Radeon 8060S
      {Platform::hip, "gfx1200", 16, 32, 64 * KiB, 4 * MiB},      // RX 9060 XT
      {Platform::hip, "gfx1201", 32, 32, 64 * KiB, 8 * MiB},      // RX 9070 XT
  };
  return targets;
}

// The names of a family of AMD GPUs begin alike.
struct Family {
  std::string_view prefix;
  bool has_tensor_cores;
};

constexpr Family kAmdFamilies[] = {
    {"gfx908", true},  {"gfx90a", true}, {"gfx94", true},  {"gfx95", true},  // CDNA 1 to 4
    {"gfx103", false},                                                       // RDNA 2
    {"gfx110", true},  {"gfx115", true}, {"gfx120", true},                   // RDNA 3, 3.5 and 4
};

[[noreturn]] void refuse(const Target& target, std::string_view needed) {
  unsupported("this GPU is ", target.arch, ", and the kernels need ", needed,
              ". Use another GPU, or host arrays on the device \"cpu\". HIPDNN_DEVICE=cpu makes "
              "that the default");
}

}  // namespace

Capabilities capabilities_of(const Target& target) {
  if (target.platform == Platform::cuda) {
    const int capability = std::stoi(target.arch.substr(3));
    if (capability < 75) refuse(target, "sm_75 or later");
    return {.bfloat16_tensor_cores = capability >= 80, .async_copies = capability >= 80};
  }
  for (const auto& [prefix, has_tensor_cores] : kAmdFamilies) {
    if (target.arch.starts_with(prefix)) return {has_tensor_cores, has_tensor_cores};
  }
  refuse(target, "CDNA 1 to 4 (gfx908 to gfx950) or RDNA 2 to 4 (gfx1030 to gfx1201)");
}

Target named_target(std::string_view arch) {
  for (const Target& target : known_targets()) {
    if (target.arch == arch) return target;
  }
  unsupported("unknown target \"", arch, "\": choose one of ",
              joined(known_targets(), &Target::arch));
}

void require_supported(const Target& target) {
  if (target.platform != Platform::cpu) capabilities_of(target);
}

}  // namespace hipdnn
