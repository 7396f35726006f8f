// What the CPU and GPU engines share in planning and running the passes of problems/reduce.hpp. An
// engine adds only how wide its packs are, how it splits long groups and how it launches.
#pragma once

#include <optional>
#include <vector>

#include "engines/step.hpp"
#include "problems/reduce.hpp"

namespace hipdnn::reduce {

// A pass with its axes in order. An engine settles the rest.
struct PlannedPass : Pass {
  int width;  // the lanes of a pack
  std::optional<Epilogue> epilogue{}, prologue{};
  std::vector<Stage> stages{Stage::whole};
  std::optional<size_t> workspace_offset{};
  i64 plane_size = 1;  // the groups of one channel: see gpu/reduce/flat_planes.hpp

  // Whether it sums over its groups, and does not only apply statistics that it is given.
  bool has_sums() const;
  bool is_dilated() const;

  // Counts the tiles and steps, or the output packs, for packs of so many lanes and one split.
  void set_width(int lanes);
};

class ReduceStep : public Step {
 public:
  size_t workspace_size() const final { return workspace_size_; }
  void run(const Invocation& invocation) const final;

 protected:
  ReduceStep(const Work& work, int (*pack_width)(const Pass& pass, DataType real));

  // Cuts the groups into at most so many splits, unless a knob says otherwise, and reserves their
  // workspace.
  void split(PlannedPass& pass, i64 splits, const Knobs& knobs);
  // For a row norm's gradient whose first pass also sums the columns, in so many splits. The second
  // pass then only merges them.
  void sum_columns_with_rows(i64 splits);
  // For a pass whose kernel lays out its own workspace.
  void reserve_bytes(PlannedPass& pass, size_t bytes);

  // Runs one stage of passes_[index].
  virtual void launch(size_t index, const Args& args, const Invocation& invocation) const = 0;

  DataType real_;
  std::vector<PlannedPass> passes_;

 private:
  // Makes room for the pass's totals, and for the partial results of so many splits.
  void reserve_workspace(PlannedPass& pass, i64 splits);
  void plan_groups(PlannedPass& pass, const Work& work);
  void plan_windows(PlannedPass& pass, const Work& work);

  Scalar epsilon_, momentum_;
  size_t workspace_size_ = 0;
};

}  // namespace hipdnn::reduce
