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
  constexpr int kSide = Config::only_pads ? 64 : Config::block_rows,
                kChunk = gpu::Matrix<Config::to>::kChunk;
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

// An operand that needs only another pitch goes straight through registers, a warp to a row.
template <int kTerms>
HIPDNN_INLINE void copy_rows(const CopyLaunch& launch, int matrix, int first_row, int first_term) {
  using Element = gpu::Stored<Config::to>;
  constexpr int kInWord = 4 / sizeof(Element), kWords = kTerms / kInWord / 32;
  using Word = gpu::Elements<Config::to, kInWord>;
  const MatmulArgs& args = launch.args;
  const int row = first_row + threadIdx.x / 32, first = first_term + lane_index() * kInWord;
  if (row >= args.rows) return;
  const Element* const from = static_cast<const Element*>(args.a.data) + args.offsets(matrix).a +
                              row * args.a.row_stride + first;
  Word* const to = static_cast<Word*>(launch.copy) +
                   ((i64(matrix) * args.rows + row) * launch.pitch + first) / kInWord;
  Word words[kWords];
  gpu::repeat<kWords * kInWord>([&](int i) {
    const int term = i / kInWord * 32 * kInWord + i % kInWord;
    words[i / kInWord].at[i % kInWord] = term < args.depth - first ? from[term] : 0;
  });
  gpu::repeat<kWords>([&](int w) {
    if (w * 32 * kInWord < args.depth - first) to[w * 32] = words[w];
  });
}

extern "C" __global__ __launch_bounds__(CopyLaunch::kThreads) void hipdnn_hopper_copy_operand(
    const __grid_constant__ CopyLaunch launch) {
  wait_for_previous_kernel();
  const u32 across = ceil_div(launch.args.depth, Config::block_terms);
  const u32 down = ceil_div(launch.args.rows, Config::block_rows);
  const int matrix = blockIdx.x / across / down;
  const int row = blockIdx.x / across % down * Config::block_rows;
  const int term = blockIdx.x % across * Config::block_terms;
  if constexpr (Config::only_pads) {
    copy_rows<Config::block_terms>(launch, matrix, row, term);
  } else {
    copy_square(launch, source_of<Config::gathers>(launch, matrix), matrix, row, term);
  }
}

}  // namespace hipdnn::hopper
