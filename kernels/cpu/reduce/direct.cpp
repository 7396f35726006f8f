// Compiled once for each instruction set.
#include "cpu/reduce/direct.h"

#include "cpu/reduce/average_lines.h"
#include "cpu/reduce/kernels.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {
namespace {

using reduce::Routine;

template <Routine kRoutine, bool kAcross,
          class Device = DirectDevice<kAcross, kRoutine == Routine::normalize_rows>>
constexpr auto run_splits = run_units<kRoutine, Device, DirectSplit<Device>>;

// Also sums dbias and dscale while each row is in the cache. The next pass merges those partial
// sums.
__attribute__((flatten, noinline)) void differentiate_rows(const reduce::Args& args, i64 first,
                                                           i64 end) {
  const i64 columns = args.grouping.group_size;
  float* const sums = static_cast<float*>(args.workspace) +
                      reduce::partial_plane(0, first / kRowsPerSplit) * columns;
  __builtin_memset(sums, 0, 2 * columns * sizeof(float));
  using Row = DirectSplit<DirectDevice<false, true>>;
  Row::Device device(args, columns);
  for (i64 row = first; row < end; ++row) {
    const Row split(args, device, row, 0);
    const auto statistics = reduce::find_statistics(split);
    split.for_each_in_row([&]<bool kWhole>(const Row::Place<kWhole>& at) {
      const auto terms = reduce::parameter_terms(split, at, statistics);
      for (const int which : {reduce::kPartialDy, reduce::kPartialDyXhat}) {
        float* const sum = sums + which * columns + at.position;
        store_floats<kWhole>(sum, load_floats<kWhole>(sum, at.count) + terms.at[which], at.count);
      }
    });
    reduce::input_gradient<false>(split, statistics);
  }
}

// Whole lines go to AverageLines if it takes them.
template <Routine kRoutine>
void pool_channels_last(const reduce::Args& args, i64 first, i64 end) {
  const AverageLines averages(args, kRoutine == Routine::pool_gradient);
  const i64 line_units = args.axes[kMaxAxes - 1].size * args.windowing.line_packs;
  for (; first + line_units <= end && first % line_units == 0; first += line_units) {
    if (!averages.run(first / line_units)) break;
  }
  if (first < end) run_units<kRoutine, DirectPoolDevice<true>>(args, first, end);
}

template <Routine kRoutine>
void run_on_pack_axis(const reduce::Args& args, i64 first, i64 end) {
  if constexpr (reduces_groups(kRoutine)) {
    (args.grouping.across ? run_splits<kRoutine, true> : run_splits<kRoutine, false>)(args, first,
                                                                                      end);
  } else {
    const bool channels_last = args.windowing.pack_axis != kMaxAxes - 1;
    (channels_last ? pool_channels_last<kRoutine>
                   : run_units<kRoutine, DirectPoolDevice<false>>)(args, first, end);
  }
}

}  // namespace

void run_direct(Routine routine, const reduce::Args& args, i64 first, i64 end) {
  switch (routine) {
    case Routine::reduce:
      return run_on_pack_axis<Routine::reduce>(args, first, end);
    case Routine::normalize_rows:
      return run_splits<Routine::normalize_rows, false>(args, first, end);
    case Routine::normalize_channels:
      return run_on_pack_axis<Routine::normalize_channels>(args, first, end);
    case Routine::row_gradients:
      return differentiate_rows(args, first, end);
    case Routine::channel_gradients:
      return run_on_pack_axis<Routine::channel_gradients>(args, first, end);
    case Routine::softmax:
      return run_on_pack_axis<Routine::softmax>(args, first, end);
    case Routine::pool:
      return run_on_pack_axis<Routine::pool>(args, first, end);
    default:
      return run_on_pack_axis<Routine::pool_gradient>(args, first, end);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
