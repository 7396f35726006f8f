// Puts a convolution's operands where TMA can read them: see
// kernels/hopper/convolution/staging.cuh.
#pragma once

#include <array>
#include <optional>

#include "engines/step.hpp"
#include "hopper/convolution/launch.h"

namespace hipdnn::hopper {

// TMA's strides are multiples of so many elements.
inline int chunk_of(DataType type) { return 128 / bits_of(type); }

// An operand. Weights are an image for each filter.
struct Images {
  struct Axis {
    int size;
    i64 stride;
  };

  DataType type;
  Axis batch, channels;
  std::array<Axis, kSpatialAxes> space;
  std::optional<size_t> staged_at = std::nullopt;  // in the workspace

  // Whether TMA can follow one stride, or all of them.
  bool is_steppable(const Axis& axis) const;
  bool is_readable() const;
  // The spatial axes as one, if their strides allow it, and with `batch` too if that is asked for.
  std::optional<Axis> pixels(bool with_batch) const;

  const void* data(const void* given, std::byte* workspace) const {
    return staged_at ? workspace + *staged_at : given;
  }
};

// x, or y, with all of its groups.
Images images_of(const ConvolutionArgs& args, bool of_y);
// Those of one group.
Images weights_of(const ConvolutionArgs& args);

// How a copy differs from its source, beyond having its channels last.
struct StagedForm {
  int pitch = 0;  // of a pixel; by default the channels, in whole chunks
  // The copy's columns, of which the first is the source's `first_column`; by default the source's.
  int columns = 0, first_column = 0;
  i64 origin = 0;  // the offset of the source's first element

  // The source's batch is that of one group. The copy has all groups, up to a whole bundle.
  int groups = 1, bundle_groups = 1;
  i64 group_stride = 0;
  int blank_images = 0;  // that follow
};

// At most one copy of each of the two operands, in one launch. They lie at the workspace's start.
class Staging {
 public:
  // The copy of operand 0 or 1.
  Images add(int operand, const Images& source, StagedForm form = {});

  size_t workspace_size() const { return bytes_; }
  bool is_needed() const { return bytes_ > 0; }
  static KernelSource source(DataType type);

  void run(Gpu& gpu, Kernel kernel, std::array<const void*, 2> operands,
           const Invocation& invocation, bool is_early) const;

 private:
  StagingLaunch unbound_{};
  std::array<size_t, 2> offsets_{};
  size_t bytes_ = 0;
};

}  // namespace hipdnn::hopper
