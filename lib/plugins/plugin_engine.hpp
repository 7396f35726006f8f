// A plugin's engines, as the descriptors see them.
#pragma once

#include "planner/executable.hpp"
#include "plugins/session.hpp"

namespace hipdnn {

// What one plugin says of one graph.
struct PluginAnswer {
  std::vector<std::shared_ptr<const Offer>> offers;  // in the plugin's order
  std::string reason;                                // for its other engines

  std::shared_ptr<const Offer> offer_of(int64_t engine_id) const;  // null if there is none
};

PluginAnswer ask_plugin(const std::shared_ptr<PluginSession>& session,
                        const std::shared_ptr<const Graph>& graph, Device& device);

std::shared_ptr<const Executable> restore_plugin_plan(std::shared_ptr<PluginSession> session,
                                                      Device& device, PlanHeader header,
                                                      std::span<const uint8_t> payload);

}  // namespace hipdnn
