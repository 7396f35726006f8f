// Sums of columns, and batch norm's training with channels last: see gpu/reduce/columns.h.
#pragma once

#include <optional>

#include "engines/reduce/step.hpp"
#include "gpu/reduce/columns_launch.h"

namespace hipdnn::gpu {

class Columns {
 public:
  // For a pass in float32 arithmetic. Nothing unless its routine and its layout suit the kernel,
  // and the GPU is quick in double. It sets the pass's stages.
  static std::optional<Columns> plan(reduce::PlannedPass& pass, const Work& work, Choices& choices);

  size_t workspace_size() const;
  KernelSource source(const reduce::PlannedPass& pass, const std::string& name) const;
  void launch(Gpu& gpu, Kernel kernel, const reduce::Args& args, Stream stream) const;

  // A block's threads across the columns, a cluster's blocks, and the clusters that share the rows.
  struct Shape {
    int lanes, cluster, splits;
  };

 private:
  Columns(const reduce::PlannedPass& pass, const Target& target);

  i64 teams(const Shape& shape) const;
  int wave(int cluster) const;
  i64 batches(const Shape& shape) const;
  double microseconds(const Shape& shape) const;
  void choose_shape(const Knobs& knobs, Choices& choices);

  reduce::Routine routine_;
  int width_, sums_;
  int rows_, columns_;
  i64 matrices_;
  double bytes_ = 0;  // that all passes move
  bool batches_epilogue_ = false;
  int multiprocessors_, most_cluster_;
  Shape shape_{};
};

}  // namespace hipdnn::gpu
