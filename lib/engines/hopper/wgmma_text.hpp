// Writes the wgmma wrappers of kernels/hopper/wgmma.cuh. Each width of the instruction has its own
// operand list, which no template can spell, so a kernel's text carries just the ones it uses.
#pragma once

#include <set>
#include <string>

#include "common/data_type.h"

namespace hipdnn::hopper {

// The right operand may be of the other FP8 type. FLOAT stands for TF32.
std::string wgmma_text(DataType type, const std::set<int>& widths,
                       DataType b_type = DataType::UNSET);

}  // namespace hipdnn::hopper
