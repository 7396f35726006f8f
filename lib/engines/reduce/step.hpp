// The host's side of common/reduce, which the CPU and GPU engines share. A node becomes a few
// sweeps, and an engine adds only how wide its packs are, how it splits long groups and how it
// launches.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "common/reduce/args.h"
#include "engines/family.hpp"

namespace hipdnn::sweep {

// A tensor as a sweep sees it.
struct View {
  DataType type = DataType::UNSET;
  Numbers strides;  // for the sweep's dims
  int slot = -1;
  std::optional<Total> total;  // in place of a slot: what the node's first sweep left
  bool is_by_value = false;
};

// The window of an axis that is neither pooled nor in blocks.
constexpr Window same_index(i64 size) {
  return {
      .size = 1, .stride = 1, .padding = 0, .dilation = 1, .source_size = size, .plane_stride = 0};
}

constexpr bool is_unpooled(const Window& window, i64 size) {
  return window.size == 1 && window.stride == 1 && window.padding == 0 &&
         window.source_size == size;
}

// One routine over some dims.
struct Sweep {
  Routine routine;
  Numbers dims;
  std::array<View, kRoles> views{};
  bool has_result = false;  // the node's main result: it has these dims, or a reduction's kept ones
  Args args{};              // the routine's options, and then all that planning settles

  // For a routine that folds groups.
  std::vector<bool> is_reduced{};

  // For the others.
  std::vector<Window> windows{};

  // Whether it sums over its groups, and does not only apply statistics that it is given.
  bool has_sums() const;

  // Gives the role to a tensor whose axes are the sweep's, or are 1 where it is broadcast.
  void add(Role role, const Operand& operand);
  // Likewise for one whose axes longer than 1 are those among first..end - 1, whatever its rank.
  void add(Role role, const Operand& operand, int first, int end);
};

struct Problem {
  DataType real;  // FLOAT, DOUBLE or INT64
  std::vector<Sweep> sweeps;
  Scalar epsilon{}, momentum{};
};

// For any node of the operations that sweeps serve.
Problem problem_of(const Work& work);

// A sweep with its axes in order. An engine settles the rest.
struct Planned : Sweep {
  int width;  // the lanes of a pack
  std::optional<Epilogue> epilogue{}, prologue{};
  std::vector<Stage> stages{Stage::whole};
  std::optional<size_t> workspace_offset{};
  i64 spread = 1;  // so many neighbouring groups are one channel, and a merge joins their parts

  // Counts the tiles and steps, or the runs, for packs of so many lanes and no splits.
  void set_width(int lanes);
};

class SweepStep : public Step {
 public:
  size_t workspace_size() const final { return workspace_size_; }
  void run(const Invocation& invocation) const final;

 protected:
  SweepStep(const Work& work, int (*pack_width)(const Sweep& sweep, DataType real));

  // Cuts the groups into at most so many splits, unless a knob says otherwise. It also makes room
  // for the totals that the sweep leaves.
  void split(Planned& sweep, i64 splits, const Knobs& knobs);
  // For a row norm's backward pass whose first sweep sums the columns too, in so
  // many parts. The second is left to merge them.
  void sum_columns_with_rows(i64 parts);

  // Runs one stage of sweeps_[index].
  virtual void launch(size_t index, const Args& args, const Invocation& invocation) const = 0;

  DataType real_;
  std::vector<Planned> sweeps_;

 private:
  // Makes room for the sweep's totals and for so many sets of parts.
  void reserve_workspace(Planned& sweep, i64 parts);
  void plan_groups(Planned& sweep, const Work& work);
  void plan_windows(Planned& sweep, const Work& work);

  Scalar epsilon_, momentum_;
  size_t workspace_size_ = 0;
};

}  // namespace hipdnn::sweep
