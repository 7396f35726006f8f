// Weights that are mapped from a checkpoint's file may begin at any byte. The CPU takes such
// inputs.
#pragma once

#include "engines/family.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {

// What a CPU plan does with a tensor that is not aligned to its elements.
enum class Misaligned { refused, copied, read_in_place };

// For each slot.
std::vector<Misaligned> misalignment_rules(const Rewritten& rewritten, const Steps& steps);

}  // namespace hipdnn
