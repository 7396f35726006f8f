// Picks the instruction set that the CPU kernels run with.
#pragma once

#include "cpu/kernels.h"

namespace hipdnn::cpu {

// The kernels of the widest instruction set that the processor has and HIPDNN_CPU_ISA allows.
// Throws invalid() for a bad setting.
const Kernels& best_kernels();

}  // namespace hipdnn::cpu
