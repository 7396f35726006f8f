#include "runtime/target.hpp"

#include <vector>

#include "support/error.hpp"

namespace hipdnn {
namespace {

constexpr int KiB = 1024;
constexpr int MiB = 1024 * KiB;

const std::vector<Target>& known_targets() {
  // RDNA counts workgroup processors, of two compute units each, as HIP does.
  static const std::vector<Target> targets = {
      {Platform::cuda, "sm_80", 108, 32, 163 * KiB, 40 * MiB},    // A100
      {Platform::cuda, "sm_86", 82, 32, 99 * KiB, 6 * MiB},       // RTX 3090
      {Platform::cuda, "sm_89", 128, 32, 99 * KiB, 72 * MiB},     // RTX 4090
      {Platform::cuda, "sm_90", 132, 32, 227 * KiB, 50 * MiB},    // H100 SXM
      {Platform::cuda, "sm_100", 148, 32, 227 * KiB, 126 * MiB},  // B200
      {Platform::cuda, "sm_120", 170, 32, 99 * KiB, 96 * MiB},    // RTX 5090
      {Platform::hip, "gfx90a", 104, 64, 64 * KiB, 8 * MiB},      // MI210
      {Platform::hip, "gfx942", 304, 64, 64 * KiB, 4 * MiB},      // MI300X
      {Platform::hip, "gfx950", 256, 64, 160 * KiB, 4 * MiB},     // MI355X
      {Platform::hip, "gfx1100", 48, 32, 64 * KiB, 6 * MiB},      // RX 7900 XTX
      {Platform::hip, "gfx1201", 32, 32, 64 * KiB, 8 * MiB},      // RX 9070 XT
  };
  return targets;
}

const Target* find_target(std::string_view arch) {
  for (const Target& target : known_targets()) {
    if (target.arch == arch) return &target;
  }
  return nullptr;
}

std::string known_names(Platform platform) {
  std::string names;
  for (const Target& target : known_targets()) {
    if (target.platform == platform) names += (names.empty() ? "" : ", ") + target.arch;
  }
  return names;
}

}  // namespace

Target named_target(std::string_view arch) {
  if (const Target* target = find_target(arch)) return *target;
  unsupported("unknown target \"", arch, "\": choose one of ", known_names(Platform::cuda), ", ",
              known_names(Platform::hip));
}

void require_supported(const Target& target) {
  constexpr auto way_out = ". Use another GPU, or host arrays on the device \"cpu\"";
  if (target.platform == Platform::cuda && std::stoi(target.arch.substr(3)) < 80) {
    unsupported("this GPU is ", target.arch, ", and the kernels need sm_80 or later", way_out);
  }
  if (target.platform == Platform::hip && !find_target(target.arch)) {
    unsupported("this GPU is ", target.arch, ", and the kernels are written for ",
                known_names(Platform::hip), way_out);
  }
}

}  // namespace hipdnn
