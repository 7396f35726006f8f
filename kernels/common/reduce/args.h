// The arguments of the kernels for norms, reductions, pooling and block scales. All of these are
// limited by memory, and work on packs of neighbouring elements. Each routine is written once in
// this folder, and the CPU and the GPU supply the packs (pack.h).
#pragma once

#include "common/epilogue.h"

namespace hipdnn::reduce {

enum class Routine : u8 {
  // These reduce groups of elements: see split.h.
  reduce,
  normalize_rows,      // the scale and the bias vary within a group
  normalize_channels,  // each group has one scale and one bias
  row_gradients,
  channel_gradients,
  parameter_gradients,
  softmax,
  // These gather the inputs of each element of the result: see output_pack.h.
  pool,
  pool_gradient,
  quantize,
  dequantize,
};

constexpr int kRoutines = int(Routine::dequantize) + 1;

HIPDNN_INLINE constexpr bool reduces_groups(Routine routine) { return routine < Routine::pool; }

// The tensors that a routine may have. Its main result is not one: that goes to an epilogue.
enum Role {
  kX,
  kDy,
  kScale,
  kBias,
  kMean,
  kVariance,
  kInvVariance,
  kPrevMean,
  kPrevVariance,
  kIndex,  // an output of pool, and an input of pool_gradient
  kReduced,
  kSavedMean,
  kSavedInvVariance,
  kNextMean,
  kNextVariance,
  kDscale,
  kDbias,
  kRoles,
};

struct Buffer {
  void* data;
  u64 code;       // the one element of a tensor that is passed by value, whose data is on the host
  DataType type;  // UNSET when the routine has no such tensor
};

struct Axis {
  i64 size;
  i64 strides[kRoles];  // 0 where a tensor is broadcast
};

// A short group takes one launch. A long one is split, and takes a launch for each stage. Partial
// results merge in a fixed order, so results are deterministic.
enum class Stage : u8 { whole, split_moments, merge_moments, split_sums, merge_sums, apply };

// A merge has a team of threads for each tile. Any other stage has one for each split of a tile.
HIPDNN_INLINE constexpr bool merges(Stage stage) {
  return stage == Stage::merge_moments || stage == Stage::merge_sums;
}

// The workspace carries values from one stage to the next, in planes with one value for each group.
// The totals come first, and then the partial results of each split.
enum Total { kTotalMean, kTotalInvVariance, kTotalDy, kTotalDyXhat, kTotals };
constexpr int kPartialsPerSplit = 3;

HIPDNN_INLINE constexpr i64 partial_plane(int which, i64 split_index) {
  return kTotals + split_index * kPartialsPerSplit + which;
}

// Each axis is either kept or reduced. A group is the elements that share their kept indices, such
// as a row of a layer norm or a channel of a batch norm.
//
// A pack lies along the innermost reduced axis, within one group. With `across` it lies along the
// innermost kept axis, with a lane for each of several groups. A tile is the groups that one pack
// touches. A step is one pack of a tile.
struct Grouping {
  int reduced_axes, axes;  // the reduced axes come first, and each kind runs from the inside out
  bool across;
  i64 groups, group_size;
  i64 tiles, line_tiles;  // in all, and on the innermost kept axis
  i64 steps, line_steps;  // in all, and on the innermost reduced axis
  i64 splits, split_steps;
};

// A reduction is finish(combine(term(x), term(x), ...)).
struct ReduceOp {
  enum class Term : u8 { value, magnitude, square, one_for_zero } term;
  enum class Combine : u8 { add, multiply, least, greatest } combine;
  enum class Finish : u8 { none, mean, root, block_scale } finish;
};

// How one axis of the result maps to the other tensors. Pooling's window o has `size` taps,
// `dilation` apart, from o * stride - padding on. A block of scales is a window too.
template <class Index>
struct WindowOf {
  Index size, stride, padding, dilation;
  Index source_size;   // of the tensor that is read
  Index plane_stride;  // what a step along the unpooled tensor adds to an index

  // The positions from the first tap to the last.
  HIPDNN_INLINE constexpr Index extent() const { return (size - 1) * dilation + 1; }
};
using Window = WindowOf<i64>;

enum class Pooling : u8 { max, max_with_zeros, mean_of_window, mean_of_elements };

HIPDNN_INLINE constexpr bool is_max(Pooling pooling) {
  return pooling == Pooling::max || pooling == Pooling::max_with_zeros;
}

// The result's axes are the last of kMaxAxes, and packs lie along one of them.
struct Windowing {
  int pack_axis;
  i64 packs, line_packs;  // in all, and on that axis
  Window windows[kMaxAxes];
};

struct Args {
  Buffer tensors[kRoles];
  Axis axes[kMaxAxes + 1];
  Grouping grouping;
  Windowing windowing;
  EpilogueArgs epilogue;
  void* workspace;  // null if no later launch needs anything
  Stage stage;
  bool stores_totals;  // even if it is not split

  ReduceOp op;
  bool is_centered;  // false for RMSNorm
  ScalarArg epsilon, momentum;
  Pooling pooling;
  double lowest, largest;  // of the quantized type
  bool is_integral;        // likewise
  bool is_negative_scale;
};

}  // namespace hipdnn::reduce
