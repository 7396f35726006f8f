// Asks all of a handle's engines about one graph: the built-in ones, then each plugin's.
#pragma once

#include "planner/executable.hpp"
#include "planner/planner.hpp"

namespace hipdnn {

struct EngineSet;

using OfferList = std::vector<std::shared_ptr<const Offer>>;

// Threads may share it.
class Offers {
 public:
  struct Answer {
    std::string engine;
    int64_t id;
    bool is_yes;
    std::string reason;
    std::shared_ptr<const Plan> plan;  // of a built-in engine that says yes
  };

  Offers(std::shared_ptr<const Graph> graph, std::shared_ptr<const EngineSet> engines);

  const std::shared_ptr<const EngineSet>& engines() const { return engines_; }

  // `find_first` stops at the first built-in engine or plugin that takes the graph. A graph that
  // breaks our rules throws invalid(), unless a plugin takes it.
  OfferList all(bool find_first) const;

  // Throws invalid() if there is no such engine, or if it does not take the graph.
  std::shared_ptr<const Offer> of(int64_t engine_id) const;

  // Each engine's. A plugin's failure is its reason.
  std::vector<Answer> explain() const;

 private:
  const std::shared_ptr<const Graph> graph_;
  const std::shared_ptr<const EngineSet> engines_;
  const std::shared_ptr<Planner> planner_;
};

}  // namespace hipdnn
