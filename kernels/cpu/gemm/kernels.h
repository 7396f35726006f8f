// What the CPU engine sees of the kernels of matmul, convolution and the grouped matmul.
#pragma once

#include "common/epilogue.h"
#include "common/moe.h"
#include "cpu/attention/kernels.h"

namespace hipdnn::cpu {

// A tile of at most this many rows runs as a GEMV: it uses each element of b too few times to pay
// for packing it.
constexpr int kGemvRows = 16;

// The micro-kernel reads a row of a in pieces, each of at least this many elements.
constexpr int kShortestPiece = 8;

// A number of independent GEMMs, of which none is larger than rows x depth times depth x columns.
struct GemmBatch {
  i64 gemms, rows, depth;
  int columns;
  bool b_along_depth = true;  // b's columns are closer to being contiguous than its rows
  bool copies_a = false;      // a is converted or transposed, for each block of columns anew
  bool in_pairs = false;      // each packed element holds two bfloat16 terms
  int gemv_rows = kGemvRows;  // in place of that limit

  // The elements that hold so many terms.
  HIPDNN_INLINE i64 packed(i64 terms) const { return in_pairs ? (terms + 1) / 2 : terms; }
};

// How GEMMs are cut into tasks. It fixes the order of every sum, whichever thread takes which task.
struct GemmTiling {
  int workers;
  int block_rows, block_columns;  // of the tile that a task computes
  int block_depth;                // that is packed at once
  int panel_columns;              // of b that the micro-kernel takes; divides block_columns
  int splits;                     // tasks that share the depth of one tile
  bool shares_b;                  // b is packed once beforehand, rather than by each task
  int staged_elements;            // of a that a task may copy before it starts
};

struct GemmJob {
  GemmBatch shape;
  GemmTiling tiling;
  EpilogueArgs result;
};

struct MatmulJob : GemmJob {
  MatmulArgs args;
};

struct MoeJob : GemmJob {
  MoeArgs args;
  bool transposed;  // backward: each expert's result is columns x depth
};

// See cpu/convolution/jobs.h.
struct ConvolutionJob;
struct DepthwiseJob;
struct ThinJob;
struct WinogradJob;

template <class Job>
struct GemmKernel {
  WorkspaceBytes (*measure)(const Job& job);
  void (*run)(const Job& job, std::byte* workspace);
};

// The kernels that compute in one type.
struct TypedGemmKernels {
  int element_bytes, lanes;
  int micro_rows, micro_vectors;
  bool (*are_pairs_faster)();  // see cpu/gemm/bfloat16_pairs.h
  GemmKernel<MatmulJob> matmul;
  GemmKernel<ConvolutionJob> convolution, planar_convolution, filter_gradient;
  GemmKernel<DepthwiseJob> depthwise, depthwise_filter_gradient;
  GemmKernel<MoeJob> moe, moe_backward;
};

struct GemmKernels {
  TypedGemmKernels in_float, in_double;
  GemmKernel<WinogradJob> winograd;                // in float
  GemmKernel<ThinJob> thin, thin_filter_gradient;  // in float; null if vectors are too short
};

}  // namespace hipdnn::cpu
