// An attention node as every engine sees it: checked, with defaults, flags and bounds resolved.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "common/attention.h"

namespace hipdnn {

struct Graph;
struct Node;

struct AttentionProblem {
  // Throws invalid() for a node that no engine could run safely.
  static AttentionProblem from(const Graph& graph, const Node& node);

  // `args` with the pointers of one execution, and the values of its host scalars.
  AttentionArgs bind(std::span<void* const> pointers) const;

  // Throws unsupported(), naming the first feature in use that is not in `supported`.
  void require_only(unsigned supported) const;
  bool has(unsigned feature) const { return (features & feature) != 0; }

  bool backward = false;
  unsigned features = 0;  // AttentionFeature bits
  AttentionArgs args{};   // complete but for pointers and run-time scalars

  // Where bind() finds each pointer.
  struct TensorSlot {
    TensorArg AttentionArgs::* field;
    int slot;
    int ragged_slot;  // -1 when the tensor is not ragged
  };
  struct ScalarSlot {
    ScalarArg AttentionArgs::* field;
    int slot;
    bool on_host;
  };
  std::vector<TensorSlot> tensor_slots;
  std::vector<ScalarSlot> scalar_slots;
};

}  // namespace hipdnn
