// Refuses an execution whose outputs overlap other buffers, unless they may be in place.
#pragma once

#include <map>
#include <mutex>

#include "planner/executable.hpp"
#include "planner/footprint.hpp"
#include "planner/rewriting.hpp"
#include "program/group.hpp"

namespace hipdnn {

// The groups of a rewritten graph, in the order in which they run.
struct Schedule {
  const Rewritten* rewritten = nullptr;
  std::vector<const Group*> groups;
};

class OverlapChecker {
 public:
  // `schedule` is empty if it is not known. The graph and what that points to outlive this object.
  OverlapChecker(const Graph& graph, size_t workspace_bytes, Schedule schedule = {});

  // Throws invalid(), naming both tensors. Returns the slots of the inputs that an in-place output
  // would overwrite while they are still needed. With no overlap, it only compares address ranges.
  std::vector<int> check(const Execution& execution) const;

 private:
  enum class InPlace { refused, direct, needs_copy };

  // Empty for a null pointer, and for a ragged tensor of unknown size. Throws invalid() for any
  // other tensor whose buffer is known to be too small.
  Footprint footprint_of(int slot, const Execution& execution) const;
  InPlace judge(int output, int input) const;
  bool is_pointwise_of(const Tensor& output, const Tensor& input) const;
  bool is_read_too_late(const Tensor& input, const Tensor& output) const;

  struct Buffer {
    int64_t bytes_below = 0, bytes = 0;  // both 0 unless the caller gives its memory
    const Node* writer = nullptr;
  };

  const Graph& graph_;
  const size_t workspace_bytes_;
  const Schedule schedule_;
  std::vector<Buffer> buffers_;  // for each slot
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, int>, InPlace> judged_;
};

}  // namespace hipdnn
