// The heuristic policies. They are tried in turn, and the first that accepts orders the engines.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "graph/graph.hpp"

namespace hipdnn {

struct Policy {
  std::string_view name;
  // `engine_ids` are those that take the graph, in the library's own order. Empty declines.
  Numbers (*rank)(const Graph& graph, const Numbers& engine_ids);
};

// In the default order.
std::span<const Policy> all_policies();

// The ids that HIPDNN_HEUR_POLICY_ORDER gives, else those that the caller set, else the default.
Numbers policy_order(const std::optional<Numbers>& set_by_caller);

// Unknown policies are skipped. If none accepts, it throws INTERNAL_ERROR.
Numbers rank_engines(const Graph& graph, const Numbers& engine_ids, const Numbers& policy_ids);

}  // namespace hipdnn
