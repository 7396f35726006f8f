// Compiled once for each instruction set.
#include "cpu/reduce/kernels.h"

#include "common/reduce/routines.h"
#include "cpu/reduce/device.h"

namespace hipdnn::cpu::baseline {
struct Isa;  // one type with the next, in the baseline build
}

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

struct Isa;

void run_direct_sweep(sweep::Routine routine, const sweep::Args& args, i64 first, i64 end);

namespace {

using sweep::Routine;

template <Routine kRoutine, class T>
__attribute__((flatten, noinline)) void run_units(const sweep::Args& args, i64 first, i64 end) {
  using Device = SweepDevice<T>;
  if constexpr (folds_groups(kRoutine)) {
    Device device(args, args.grouping.group_size);
    for_each_piece<sweep::Piece<Device>>(
        args, device, first, end, [](const auto& piece) { sweep::perform<kRoutine>(piece); });
  } else {
    Device device(args, args.axes[args.windowing.pack_axis].size);
    for (i64 unit = first; unit < end; ++unit) {
      sweep::perform<kRoutine>(sweep::Run<Device>(args, device, unit));
    }
  }
}

using RunUnits = void (*)(const sweep::Args&, i64, i64);

template <class T, int... kRoutine>
RunUnits find(Routine routine, std::integer_sequence<int, kRoutine...>) {
  static constexpr RunUnits kAll[] = {run_units<Routine(kRoutine), T>...};
  return kAll[int(routine)];
}

template <bool kIsBaseline>
void run(Routine routine, [[maybe_unused]] DataType real, const sweep::Args& args, i64 first,
         i64 end) {
  constexpr std::make_integer_sequence<int, sweep::kRoutines> kRoutines;
  RunUnits units = find<float>(routine, kRoutines);
  if constexpr (kIsBaseline) {
    if (real == DataType::DOUBLE) units = find<double>(routine, kRoutines);
    if (real == DataType::INT64) units = run_units<Routine::reduce, i64>;
  }
  units(args, first, end);
}

}  // namespace

extern const SweepKernels kSweepKernels = {.pack_bytes = kPackVectors * kVectorBytes,
                                           .run = run<std::is_same_v<Isa, baseline::Isa>>,
                                           .run_direct = run_direct_sweep};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
