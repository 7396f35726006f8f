#include "engines/cpu/isa.hpp"

#include <cstdlib>
#include <string_view>

#ifndef HIPDNN_BASELINE_ONLY
#include <cpuid.h>
#endif

#include "support/error.hpp"

namespace hipdnn::cpu {
namespace {

enum class Isa { kBaseline, kAvx2, kAvx512 };

Isa widest_allowed() {
  const char* setting = std::getenv("HIPDNN_CPU_ISA");
  const std::string_view name = setting ? setting : "";
  if (name == "baseline") return Isa::kBaseline;
  if (name == "avx2") return Isa::kAvx2;
  if (name == "avx512" || name.empty()) return Isa::kAvx512;
  invalid("HIPDNN_CPU_ISA is \"", name, "\", but must be baseline, avx2 or avx512");
}

#ifndef HIPDNN_BASELINE_ONLY
// These test for the flags in kernels/cpu/meson.build. Clang 15's builtin does not know F16C.
bool has_avx2() {
  unsigned eax, ebx, ecx, edx;
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
         __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
}
#endif

}  // namespace

const Kernels& best_kernels() {
  [[maybe_unused]] const Isa allowed = widest_allowed();
#ifndef HIPDNN_BASELINE_ONLY
  static const bool kHasAvx2 = has_avx2();  // CPUID takes microseconds in a virtual machine
  if (allowed >= Isa::kAvx2 && kHasAvx2) {
    return allowed >= Isa::kAvx512 && has_avx512() ? avx512::kKernels : avx2::kKernels;
  }
#endif
  return baseline::kKernels;
}

}  // namespace hipdnn::cpu
