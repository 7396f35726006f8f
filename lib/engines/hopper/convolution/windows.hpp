// How a convolution's source is cut into slabs of 128 bytes of channels at one tap. Channels that
// would leave most of a slab empty are widened in one of two ways:
//
//   bundles  Narrow groups are joined, as one group whose weights are zeros between its members.
//            correct() in convolution.cuh keeps a NaN or an infinity inside its own group.
//   folding  A row of the filter over few channels is one tap over many. Its windows are read as
//            overlapping pixels, from a copy if the padding of the rows must be written out.
//
// With few filters, loading the windows takes longer than multiplying them. Along a row of stride 1
// each pixel is then loaded once for all its taps, as the shifts of gemm.cuh. A row has a position
// for each pixel that its windows cover, and the last few give no result.
//
// A patch embedding's stride is too long for TMA. Its rows of windows then become a third axis.
#pragma once

#include "engines/hopper/convolution/staging.hpp"
#include "engines/hopper/gemm/gemm.hpp"
#include "problems/convolution.hpp"

namespace hipdnn::hopper {

class Windows {
 public:
  // Adds the source to `staging`, as operand 0, if it needs a copy. Throws unsupported() for a
  // geometry that TMA cannot walk.
  Windows(const ConvolutionProblem& problem, const Knobs& knobs, Staging& staging);

  int bundle_groups() const { return bundle_groups_; }
  int bundles() const { return ceil_div(problem_.args.groups, bundle_groups_); }
  // Whether a slab may hold channels of two groups: in a bundle, or after a group's last channel.
  bool mixes_groups() const {
    return bundle_groups_ > 1 || (bundles() > 1 && bundle_channels() % slab_channels() != 0);
  }
  // The elements of one pixel of the source, or 0 if rows are not folded.
  int folded_pitch() const { return folded_pitch_; }

  int shifts() const { return shifts_; }

  // The rest is as the kernels see it: with bundles for groups, and a folded or shifted row as one
  // tap.
  int axes() const { return problem_.rank - 2 + splits_rows_; }
  int channels() const { return images_.channels.size; }
  int bundle_channels() const { return unbound_.bundle_channels; }
  int slab_channels() const { return step_depth(images_.type); }
  int channel_slabs() const { return ceil_div(bundle_channels(), slab_channels()); }
  int pixels() const { return unbound_.pixels.count; }
  AxisGeometry geometry(int axis, int phase = 0) const;
  int lower(int axis) const { return unbound_.lower[axis]; }
  // How often the windows of all phases hold each pixel of the source.
  double rereads() const;

  const Images& images() const { return images_; }
  WindowMap map(const void* data, SlabFormat format) const;

 private:
  int line_channels() const {
    return lesser(round_up(bundle_channels(), chunk_of(images_.type)), slab_channels());
  }
  void fold(Staging& staging);
  void plan_walk(int axis);

  const ConvolutionProblem& problem_;
  const int bundle_groups_;
  int folded_pitch_ = 0, shifts_ = 1;
  bool splits_rows_ = false;
  Images images_;
  WindowMap unbound_{};
  int upper_[kSpatialAxes] = {};
};

}  // namespace hipdnn::hopper
