// The host's side of common/sweep, which the CPU and GPU engines share. A node becomes a few
// sweeps, and an engine adds only how wide its packs are, how it splits long groups and how it
// launches.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "common/sweep/args.h"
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
  return {.size = 1, .stride = 1, .padding = 0, .source_size = size, .plane_stride = 0};
}

// One routine over some dims.
struct Sweep {
  Routine routine;
  Numbers dims;
  std::array<View, kRoles> views{};
  bool has_result = false;  // the node's main result, which has these dims
  Args args{};              // the routine's options, and then all that planning settles

  // For a routine that folds groups.
  std::vector<bool> is_reduced{};
  bool leaves_totals = false;  // even if it is not split

  // For the others.
  std::vector<Window> windows{};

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

// What an engine decides.
struct Policy {
  int (*width)(const Sweep& sweep, DataType real);  // the lanes of a pack
  // How many splits to aim for. All else in `grouping` is settled.
  i64 (*splits)(const Grouping& grouping, const Target& target);
};

class SweepStep : public Step {
 public:
  size_t workspace_size() const final { return workspace_size_; }
  void run(const Invocation& invocation) const final;

 protected:
  struct Planned : Sweep {
    int width;
    std::optional<Epilogue> epilogue{};
    std::vector<Stage> stages{Stage::whole};
    std::optional<size_t> workspace_offset{};
  };

  SweepStep(const Work& work, const Policy& policy);

  // Runs one stage of sweeps_[index].
  virtual void launch(size_t index, Args& args, Stream stream) const = 0;

  DataType real_;
  std::vector<Planned> sweeps_;

 private:
  void plan_groups(Planned& sweep, const Work& work, const Policy& policy);
  void plan_windows(Planned& sweep, const Work& work);

  Scalar epsilon_, momentum_;
  size_t workspace_size_ = 0;
};

}  // namespace hipdnn::sweep
