// An attention node as every engine sees it: checked, with defaults, flags and bounds resolved.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/cache_append.h"
#include "common/score_rule.h"
#include "runtime/invocation.hpp"

namespace hipdnn {

struct Graph;
struct Knobs;
struct Node;
class ScoreProgram;

struct AttentionProblem {
  // Throws invalid() for a node that no engine could run safely.
  static AttentionProblem from(const Graph& graph, const Node& node);

  // `args` with the pointers of one execution, and the values of its host scalars.
  AttentionArgs bind(const Invocation& invocation) const;

  // kAppends: what to run first. It rotates Q into the first rotated_bytes() of the workspace, and
  // attention gets the rest.
  CacheAppend bind_append(const Invocation& invocation) const;
  Invocation after_append(const Invocation& invocation) const;
  size_t rotated_bytes() const;

  // Throws unsupported(), naming the first feature in use that is among `unsupported_features`.
  void require_none(unsigned unsupported_features) const;
  bool has(unsigned feature) const { return (features & feature) != 0; }
  // Whether a sequence must get the same bits in any batch. No size may then decide a sum's order.
  bool is_batch_invariant(const Knobs& knobs) const;
  ScoreTraits score_traits() const { return ScoreTraits::of(features); }
  // What must stand in front of the source of a kernel that finds scores.
  std::string program_text() const;

  bool backward = false;
  unsigned features = 0;                        // AttentionFeature bits
  AttentionArgs args{};                         // complete but for pointers and run-time scalars
  NewRows new_rows{};                           // the same
  std::shared_ptr<const ScoreProgram> program;  // or null

  // Where bind() finds each pointer.
  struct TensorSlot {
    TensorArg AttentionArgs::* field;
    int slot;
    int ragged_slot;   // -1 when the tensor is not ragged
    int64_t row_span;  // if ragged: the elements from the first to the last of one row of all heads
  };
  struct ScalarSlot {
    ScalarArg AttentionArgs::* field;
    int slot;
    bool on_host;
  };
  std::vector<TensorSlot> tensor_slots;
  std::vector<ScalarSlot> scalar_slots;
  std::vector<std::pair<TensorArg NewRows::*, int>> new_row_slots;
};

}  // namespace hipdnn
