// Makes the plans of one graph for one target, and keeps them. Ranking the engines, sizing a
// workspace and building an execution plan therefore check the graph once and plan it once.
#pragma once

#include <mutex>
#include <utility>

#include "planner/plan.hpp"

namespace hipdnn {

// An engine's answer for a graph.
struct Verdict {
  const Engine* engine;
  hipdnnStatus_t status;  // SUCCESS, NOT_SUPPORTED, or BAD_PARAM if the graph itself is at fault
  std::string reason;
  std::shared_ptr<const Plan> plan = nullptr;  // with the default knobs

  bool is_yes() const { return status == HIPDNN_STATUS_SUCCESS; }
};

// It needs no device and compiles nothing. Threads may share it.
class Planner {
 public:
  Planner(std::shared_ptr<const Graph> graph, Target target)
      : graph_(std::move(graph)), target_(std::move(target)) {}

  // Throws invalid() for a graph that breaks a rule or could not run safely, and unsupported() for
  // one that this engine does not run on this target, or not with these knobs.
  std::shared_ptr<Plan> plan(const Engine& engine, const Knobs& knobs = {});

  // The lowest workspace limit that the engine can meet, with the other knobs at their defaults.
  size_t least_workspace(const Engine& engine);

  // Every engine's, best engine first.
  std::vector<Verdict> ask_engines();

  // With the best engine that takes the graph. If none does, the error has each one's reason.
  std::shared_ptr<Plan> best();

 private:
  // Throws invalid() as plan() does. Once it has returned, nodes_ never changes.
  void check_graph();

  // The plan that the knobs ask for or, if its workspace is over their limit, the first leaner one
  // that is not. Failing that, the leanest.
  std::shared_ptr<Plan> fit(const Engine& engine, const Knobs& knobs) const;

  const std::shared_ptr<const Graph> graph_;
  const Target target_;

  std::mutex mutex_;
  std::vector<NodePtr> nodes_;  // once checked: expanded, and in the order of execution
  std::vector<std::shared_ptr<Plan>> plans_;
};

// The engines that take the graph, best first. Throws invalid() if the graph is at fault.
std::vector<const Engine*> willing_engines(const std::vector<Verdict>& verdicts);

}  // namespace hipdnn
