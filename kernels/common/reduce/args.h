// Norms, reductions, pooling and block scales are limited by memory, and all do the same thing:
// they sweep over the elements of a few tensors, a pack of neighbours at a time. Each routine is
// written once in this folder, and the CPU and the GPU supply the packs (pack.h). These are its
// arguments.
#pragma once

#include "common/epilogue.h"

namespace hipdnn::sweep {

enum class Routine : u8 {
  // These fold groups of elements: see piece.h.
  reduce,
  normalize_rows,      // the scale and the bias vary within a group
  normalize_channels,  // each group has one scale and one bias
  row_gradients,
  channel_gradients,
  parameter_gradients,
  // These find each element of the result on its own: see run.h.
  pool,
  pool_gradient,
  quantize,
  dequantize,
};

constexpr int kRoutines = int(Routine::dequantize) + 1;

HIPDNN_INLINE constexpr bool folds_groups(Routine routine) { return routine < Routine::pool; }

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

// A short group is done in one launch. A long one is split, and takes a launch for each stage.
enum class Stage : u8 { whole, split_moments, merge_moments, split_sums, merge_sums, apply };

// A merge takes whole tiles, and any other stage takes each split of them.
HIPDNN_INLINE constexpr bool merges(Stage stage) {
  return stage == Stage::merge_moments || stage == Stage::merge_sums;
}

// What the stages leave to each other in the workspace, for each group. There is one total, and one
// part for each split. The totals lie first, as [kTotals][groups].
enum Total { kTotalMean, kTotalInvVariance, kTotalDy, kTotalDyXhat, kTotals };
constexpr int kPartsPerSplit = 3;

HIPDNN_INLINE constexpr i64 part_plane(int which, i64 split) {
  return kTotals + split * kPartsPerSplit + which;
}

// The axes are either kept or reduced, and a group is the elements that share their kept indices.
// A pack lies along the innermost reduced axis, within one group, or else `across` neighbouring
// groups on the innermost kept axis. A tile is the groups that a pack touches, and it takes so many
// steps, of one pack each, to cover them.
struct Grouping {
  int reduced_axes, axes;  // the reduced axes come first, and each kind runs from the inside out
  bool across;
  i64 groups, group_size;
  i64 tiles, line_tiles;  // in all, and on the innermost kept axis
  i64 steps, line_steps;  // in all, and on the innermost reduced axis
  i64 splits, split_steps;
};

// A reduction is finish(combine(term(x), term(x), ...)).
struct Fold {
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
  void* workspace;  // null if nothing is left for a later launch
  Stage stage;
  bool leaves_totals;  // even if it is not split

  Fold fold;
  bool is_centered;  // false for RMSNorm
  ScalarArg epsilon, momentum;
  Pooling pooling;
  double lowest, largest;  // of the quantized type
  bool is_integral;        // likewise
  bool is_negative_scale;
};

}  // namespace hipdnn::sweep
