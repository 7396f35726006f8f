// Moves each sum of a matmul's operand into that matmul's step: see engines/operand_summer.hpp.
#pragma once

#include "engines/family.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {

void fuse_bias_gradients(const Rewritten& rewritten, Steps& steps);

}  // namespace hipdnn
