// Places a plan's virtual tensors and its steps' scratch space in one workspace.
#pragma once

#include "planner/engine.hpp"
#include "planner/rewriting.hpp"

namespace hipdnn {

// Offsets in bytes, each a multiple of kWorkspaceAlignment.
struct WorkspaceLayout {
  std::vector<size_t> tensors;  // for each slot; 0 for a tensor that needs no room
  std::vector<size_t> scratch;  // for each step
  size_t bytes = 0;
};

// A tensor holds its room from the step that writes it to the last that reads it, itself or through
// an alias. Scratch space is held for one step, or two with Step::copies_early, which this sets.
// Whatever is not held at the same time may share.
WorkspaceLayout lay_out_workspace(const Rewritten& rewritten, const Steps& steps);

}  // namespace hipdnn
