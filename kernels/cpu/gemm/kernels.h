// What the CPU engine sees of the kernels of matmul, convolution and the grouped matmul.
#pragma once

#include "common/convolution.h"
#include "common/epilogue.h"
#include "common/moe.h"
#include "cpu/attention/kernels.h"

namespace hipdnn::cpu {

// A tile of at most this many rows uses each element of b too few times to pay for packing it.
constexpr int kThinRows = 16;

// A number of independent products, of which none is larger than rows x depth times depth x
// columns.
struct ProductShape {
  i64 products, rows, depth;
  int columns;
};

// How products are cut up. It fixes the order of every sum, whichever thread takes which task.
struct ProductTiling {
  int workers;
  int block_rows, block_columns;  // of the tile that a task computes
  int block_depth;                // that is packed at once
  int panel_columns;              // of b that the micro-kernel takes; divides block_columns
  int splits;                     // tasks that share the depth of one tile
  bool shares_b;                  // b is packed once beforehand, rather than by each task
};

struct ProductJob {
  ProductShape shape;
  ProductTiling tiling;
  EpilogueArgs result;
};

struct MatmulJob : ProductJob {
  MatmulArgs args;
};

// How a convolution's tensors lie, which decides what the kernels walk along.
struct ConvolutionLayout {
  // Of x, or of y for the data gradient. A filter's terms are then ordered (tap, channel), and
  // otherwise (channel, tap). The filter gradient's result has them as its columns.
  bool source_channels_last;
  // The result is (batch, position) x channel, and otherwise (batch, channel) x position.
  bool result_channels_last;
};

struct ConvolutionJob : ProductJob {
  ConvolutionArgs args;
  ConvolutionPass pass;
  ConvolutionLayout layout;
};

// Of the tiling, only the workers and the columns count.
struct WinogradJob : ConvolutionJob {
  int tile_lines, line_tiles;  // that a task takes, of tiles of 2 x 2 pixels
};

struct MoeJob : ProductJob {
  MoeArgs args;
  bool transposed;  // backward: each expert's result is columns x depth
};

struct DepthwiseTiling {
  int workers;
  int block_groups;   // whole vectors
  int height, width;  // of the tile of positions that is computed at once
  int window_pixels;  // the most that a tile reads
  int splits;         // filter gradient: tasks that share the tiles of the same groups
};

// The filter gradient's result is (channel, tap) x filter.
struct DepthwiseJob {
  ConvolutionArgs args;
  ConvolutionPass pass;
  ConvolutionLayout layout;
  DepthwiseTiling tiling;
  EpilogueArgs result;
};

template <class Job>
struct ProductKernel {
  WorkspaceBytes (*measure)(const Job& job);
  void (*run)(const Job& job, std::byte* workspace);
};

// The kernels that compute in one type.
struct TypedProductKernels {
  int element_bytes, lanes;
  int micro_rows, micro_vectors;
  ProductKernel<MatmulJob> matmul;
  ProductKernel<ConvolutionJob> convolution, filter_gradient;
  ProductKernel<DepthwiseJob> depthwise, depthwise_filter_gradient;
  ProductKernel<MoeJob> moe, moe_backward;
};

struct ProductKernels {
  TypedProductKernels in_float, in_double;
  ProductKernel<WinogradJob> winograd;  // in float
};

}  // namespace hipdnn::cpu
