// The heuristic policies. They are tried in turn, and the first that accepts orders the engines.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "graph/graph.hpp"

namespace hipdnn {

struct EngineSet;

// What a policy ranks.
struct Candidates {
  const Graph& graph;
  const EngineSet& engines;
  const Numbers& ids;  // of the engines that take the graph, in the library's own order
};

struct Policy {
  std::string_view name;
  Numbers (*rank)(const Candidates& candidates);  // empty declines
};

// The built-in ones, in the default order.
std::span<const Policy> all_policies();

// The ids that HIPDNN_HEUR_POLICY_ORDER gives, else those that the caller set, else the default.
Numbers policy_order(const std::optional<Numbers>& set_by_caller);

// Unknown and broken policies are skipped. If none accepts, it throws INTERNAL_ERROR.
Numbers rank_engines(const Candidates& candidates, const Numbers& policy_ids);

}  // namespace hipdnn
