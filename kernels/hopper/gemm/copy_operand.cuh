// Copies an operand that the main loop cannot load into dense rows of its operand type, each along
// the depth. So it may transpose, gather, widen and dequantize. A block takes one square.
#pragma once

#include "gpu/gemm/scaled_operand.h"
#include "hopper/gemm/launch.h"
#include "nvidia/sync.cuh"

namespace hipdnn::hopper {

struct GatheredOperand : gpu::StridedOperand {
  const CopyLaunch& launch;

  HIPDNN_INLINE gpu::Place outer(int i) const {
    return StridedOperand::outer(clamped(launch.index[i], 0, launch.source_rows - 1));
  }
};

template <class GemmOperand>
HIPDNN_INLINE void copy_square(const CopyLaunch& launch, const GemmOperand& operand, int matrix,
                               int first_row, int first_term) {
  constexpr int kSide = Config::side, kChunk = gpu::Matrix<Config::to>::kChunk;
  using Loader = gpu::Loader<Config::to, Config::from, kSide, kSide, Config::along_depth,
                             Config::in_chunks, CopyLaunch::kThreads, GemmOperand>;
  using Chunk = gpu::Elements<Config::to, kChunk>;
  __shared__ typename Loader::Shared square;
  const MatmulArgs& args = launch.args;
  Loader loader(operand, first_row, args.rows);
  loader.start(square, first_term, args.depth);
  loader.commit();
  gpu::finish_loads();

  // Pairs of threads fill a sector, and neighbouring pairs take neighbouring rows.
  for (u32 chunk = threadIdx.x; chunk < kSide * kSide / kChunk; chunk += CopyLaunch::kThreads) {
    const int row = chunk / 2 % kSide, term = (chunk / 2 / kSide * 2 + chunk % 2) * kChunk;
    if (first_row + row >= args.rows || first_term + term >= args.depth) continue;
    Chunk values;
    gpu::repeat<kChunk>([&](int i) { values.at[i] = Loader::view(square)(row, term + i); });
    const i64 offset =
        (i64(matrix) * args.rows + first_row + row) * launch.pitch + first_term + term;
    static_cast<Chunk*>(launch.copy)[offset / kChunk] = values;
  }
}

template <bool kGathers>
HIPDNN_INLINE auto source_of(const CopyLaunch& launch, int matrix) {
  const MatrixArg& a = launch.args.a;
  const MatrixOffsets origins = launch.args.offsets(matrix);
  const gpu::StridedOperand operand{a.data, origins.a, a.row_stride, a.column_stride};
  if constexpr (kGathers) {
    return GatheredOperand{operand, launch};
  } else {
    return gpu::with_scale<Config::scale_type>(operand, launch.scale, origins.b);
  }
}

extern "C" __global__ __launch_bounds__(CopyLaunch::kThreads) void hipdnn_hopper_copy_operand(
    const __grid_constant__ CopyLaunch launch) {
  wait_for_previous_kernel();
  const u32 across = ceil_div(launch.args.depth, Config::side);
  const u32 down = ceil_div(launch.args.rows, Config::side);
  const int matrix = blockIdx.x / across / down;
  copy_square(launch, source_of<Config::gathers>(launch, matrix), matrix,
              blockIdx.x / across % down * Config::side, blockIdx.x % across * Config::side);
}

}  // namespace hipdnn::hopper
