// Compiled once for each instruction set.
#include "cpu/reduce/kernels.h"

#include "cpu/reduce/device.h"
#include "cpu/reduce/scatter.h"

namespace hipdnn::cpu::baseline {
struct Isa;  // one type with the next, in the baseline build
}

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

struct Isa;

void run_direct(reduce::Routine routine, const reduce::Args& args, i64 first, i64 end);

namespace {

using reduce::Routine;

using RunUnits = void (*)(const reduce::Args&, i64, i64);

template <class T, int... kRoutine>
RunUnits find(Routine routine, std::integer_sequence<int, kRoutine...>) {
  static constexpr RunUnits kAll[] = {run_units<Routine(kRoutine), StagedDevice<T>>...};
  return kAll[int(routine)];
}

constexpr bool kIsBaseline = std::is_same_v<Isa, baseline::Isa>;
constexpr bool kHasDirect = HIPDNN_CPU_HAS_DIRECT;  // whether the build adds direct.cpp

template <bool kHasEveryType>
void run(Routine routine, [[maybe_unused]] DataType real, const reduce::Args& args, i64 first,
         i64 end) {
  constexpr std::make_integer_sequence<int, reduce::kRoutines> kRoutines;
  RunUnits units = find<float>(routine, kRoutines);
  if constexpr (kHasEveryType) {
    if (real == DataType::DOUBLE) units = find<double>(routine, kRoutines);
    if (real == DataType::INT64) units = run_units<Routine::reduce, StagedDevice<i64>>;
  }
  units(args, first, end);
}

}  // namespace

extern const ReduceKernels kReduceKernels = {.pack_bytes = kPackVectors * kVectorBytes,
                                             .run = run<kIsBaseline>,
                                             .run_direct = kHasDirect ? run_direct : nullptr,
                                             .scatter_planes = scatter_planes};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
