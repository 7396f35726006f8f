// Finds the steps that need not wait for those before them: see engines/early_starter.hpp.
#pragma once

#include "engines/family.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {

void allow_early_starts(const Rewritten& rewritten, Steps& steps);

}  // namespace hipdnn
