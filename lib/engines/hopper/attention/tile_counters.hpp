// Which of a kernel's tile counters (kernels/nvidia/work_queue.cuh) a launch may use.
#pragma once

#include "runtime/device.hpp"

namespace hipdnn::hopper {

// A counter that no launch running at the same time can have. Launches on one stream run in turn,
// so they share one. A captured launch may be replayed on any stream, so it keeps its own. Once a
// process has used them all up, this gives kNoCounter: tiles are then dealt out less evenly.
int tile_counter_for(Stream stream);

}  // namespace hipdnn::hopper
