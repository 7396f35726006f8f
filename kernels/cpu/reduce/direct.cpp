// Compiled once for each instruction set.
#include "cpu/reduce/direct.h"

#include "common/reduce/routines.h"
#include "cpu/reduce/kernels.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {
namespace {

using sweep::Routine;

template <Routine kRoutine, bool kAcross>
__attribute__((flatten, noinline)) void run_pieces(const sweep::Args& args, i64 first, i64 end) {
  DirectDevice<kAcross> device(args, args.grouping.group_size);
  for_each_piece<DirectPiece<kAcross>>(args, device, first, end,
                                       [](const auto& piece) { sweep::perform<kRoutine>(piece); });
}

// Sums dbias and dscale too, while each row is in the cache, as one split of the sweep over the
// columns.
__attribute__((flatten, noinline)) void differentiate_rows(const sweep::Args& args, i64 first,
                                                           i64 end) {
  const i64 columns = args.grouping.group_size;
  float* const sums =
      static_cast<float*>(args.workspace) + sweep::part_plane(0, first / kRowsPerPart) * columns;
  __builtin_memset(sums, 0, 2 * columns * sizeof(float));
  DirectDevice<false> device(args, columns);
  for (i64 row = first; row < end; ++row) {
    const DirectPiece<false> piece(args, device, row, 0);
    const auto statistics = sweep::find_statistics(piece);
    piece.for_each_in_row([&]<bool kWhole>(const DirectPiece<false>::Place<kWhole>& at) {
      const auto terms = sweep::parameter_terms(piece, at, statistics);
      for (const int part : {sweep::kPartDy, sweep::kPartDyXhat}) {
        float* const sum = sums + part * columns + at.position;
        store_floats<kWhole>(sum, load_floats<kWhole>(sum, at.count) + terms.at[part], at.count);
      }
    });
    sweep::input_gradient<false>(piece, statistics);
  }
}

template <Routine kRoutine, bool kChannelsLast>
__attribute__((flatten, noinline)) void run_pooling(const sweep::Args& args, i64 first, i64 end) {
  using Device = DirectPoolDevice<kChannelsLast>;
  Device device(args, args.axes[Device::pack_axis()].size);
  for (i64 unit = first; unit < end; ++unit)
    sweep::perform<kRoutine>(sweep::Run<Device>(args, device, unit));
}

template <Routine kRoutine>
void run_either_way(const sweep::Args& args, i64 first, i64 end) {
  if constexpr (folds_groups(kRoutine)) {
    (args.grouping.across ? run_pieces<kRoutine, true> : run_pieces<kRoutine, false>)(args, first,
                                                                                      end);
  } else {
    const bool channels_last = args.windowing.pack_axis != kMaxAxes - 1;
    (channels_last ? run_pooling<kRoutine, true> : run_pooling<kRoutine, false>)(args, first, end);
  }
}

}  // namespace

void run_direct_sweep(Routine routine, const sweep::Args& args, i64 first, i64 end) {
  switch (routine) {
    case Routine::reduce:
      return run_either_way<Routine::reduce>(args, first, end);
    case Routine::normalize_rows:
      return run_pieces<Routine::normalize_rows, false>(args, first, end);
    case Routine::normalize_channels:
      return run_either_way<Routine::normalize_channels>(args, first, end);
    case Routine::row_gradients:
      return differentiate_rows(args, first, end);
    case Routine::channel_gradients:
      return run_either_way<Routine::channel_gradients>(args, first, end);
    case Routine::pool:
      return run_either_way<Routine::pool>(args, first, end);
    default:
      return run_either_way<Routine::pool_gradient>(args, first, end);
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
