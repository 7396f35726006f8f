// What the host passes to the kernels of matmul, convolution and the grouped matmul.
#pragma once

#include "common/convolution.h"
#include "common/epilogue.h"
#include "common/moe.h"
#include "gpu/divisor.h"

namespace hipdnn::gpu {

// The block size of the kernels that use no tiles.
constexpr int kDirectThreads = 256;
// The columns of a result that one thread hands to the epilogue at once.
constexpr int kResultRun = 8;

// Split-K cuts the depth into `count` splits, so that a GEMM with few tiles fills the GPU. Each
// split leaves partial sums in the workspace, and split_k.h adds them in a fixed order.
struct SplitK {
  void* partials;  // [split][row][column], where the rows of all GEMMs follow each other
  int count;
  int depth;  // of each split
  i64 rows;
  int columns;

  HIPDNN_INLINE int row_runs() const { return ceil_div(columns, kResultRun); }
  HIPDNN_INLINE i64 offset(int split, i64 row, int column) const {
    return (split * rows + row) * row_runs() * kResultRun + column;
  }
};

// What every kernel gets. The tile counts are those of one GEMM.
struct GemmLaunch {
  EpilogueArgs epilogue;
  SplitK split_k;
  u32 row_tiles, column_tiles;
  bool aligned;            // both operands start on a chunk boundary
  bool stores_by_columns;  // the result's rows lie closer together than its columns
};

struct SplitKLaunch : GemmLaunch {
  int team;  // lanes that add one run's splits together
};

struct MatmulLaunch : GemmLaunch {
  MatmulArgs args;
};

struct MoeLaunch : GemmLaunch {
  MoeArgs args;
};

// A pixel is a batch entry and a position. A term is a channel and a tap.
struct Point {
  u32 lead, at[kSpatialAxes];
};

// Numbers the pixels, or the terms.
struct Numbering {
  int count;
  Divisor leads, sizes[kSpatialAxes];

  // Only the last kAxes axes may be longer than 1.
  template <int kAxes, bool kLeadIsInnermost>
  HIPDNN_INLINE Point point(u32 index) const {
    Point point{};
    if (kLeadIsInnermost) {
      point.lead = leads.remainder(index);
      index = leads.quotient(index);
    }
    HIPDNN_UNROLL
    for (int axis = kSpatialAxes - 1; axis >= kSpatialAxes - kAxes; --axis) {
      const bool is_outermost = kLeadIsInnermost && axis == kSpatialAxes - kAxes;
      point.at[axis] = is_outermost ? index : sizes[axis].remainder(index);
      index = sizes[axis].quotient(index);
    }
    if (!kLeadIsInnermost) point.lead = index;
    return point;
  }
};

// Where points lie in a tensor, in elements.
struct PointStrides {
  i64 origin, lead, at[kSpatialAxes];

  HIPDNN_INLINE i64 offset(const Point& point) const {
    i64 sum = origin + point.lead * lead;
    HIPDNN_UNROLL
    for (int axis = 0; axis < kSpatialAxes; ++axis) sum += point.at[axis] * at[axis];
    return sum;
  }
};

// One AxisGeometry along each axis. The data gradient is a launch for each phase, with y as the
// source, and with channels and filters in each other's place.
struct ConvolutionLaunch : GemmLaunch {
  int groups, filters;
  AxisGeometry geometry[kSpatialAxes];
  Numbering pixels, terms;

  // The operand that the filter slides over.
  struct Source {
    const void* data;
    i64 group_stride;
    PointStrides pixel, term;
  } source;

  // The other one: w with terms as its depth, or in the filter gradient y with pixels.
  struct Other {
    const void* data;
    i64 group_stride, filter_stride;
    PointStrides depth;
  } other;

  PointStrides result_row;  // of a pixel
};

}  // namespace hipdnn::gpu
