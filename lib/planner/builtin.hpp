// The built-in engines, as the descriptors see them.
#pragma once

#include "planner/executable.hpp"
#include "planner/planner.hpp"
#include "planner/saved_plan.hpp"

namespace hipdnn {

// For an engine that takes the planner's graph. The planner's target is the device's.
std::shared_ptr<const Offer> builtin_offer(std::shared_ptr<Planner> planner, const Engine& engine,
                                           Device& device);

// Whether the compiled kernels in a saved plan may run. They are machine code, which no check can
// show to be harmless.
enum class SavedCode { trusted, ignored };

std::shared_ptr<const Executable> restore_builtin(const SavedPlan& saved, const Engine& engine,
                                                  Device& device, SavedCode code);

// Null if the plan is a plugin's.
const Plan* builtin_plan(const Executable& executable);

}  // namespace hipdnn
