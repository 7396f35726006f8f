// Refuses an execution whose outputs overlap other buffers, unless they may be in place.
#pragma once

#include <map>
#include <mutex>

#include "planner/executable.hpp"
#include "planner/footprint.hpp"
#include "program/group.hpp"

namespace hipdnn {

class OverlapChecker {
 public:
  // `schedule` has the groups in the order in which they run, or is empty if that is not known.
  // The graph and the groups outlive this object.
  OverlapChecker(const Graph& graph, size_t workspace_bytes,
                 std::vector<const Group*> schedule = {});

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
  const std::vector<const Group*> schedule_;
  std::vector<Buffer> buffers_;  // for each slot
  mutable std::mutex mutex_;
  mutable std::map<std::pair<int, int>, InPlace> judged_;
};

}  // namespace hipdnn
