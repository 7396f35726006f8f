// Batch normalization of channels-first planes that do not fill vector loads, such as 7 x 7. The
// channels and their planes are flattened into one kept axis, so a pack may run on from one plane
// into the next. Each position of a plane is reduced over the batch alone. The merge then treats a
// channel's positions as more splits.
#pragma once

#include <optional>

#include "engines/reduce/step.hpp"

namespace hipdnn::gpu {

// The flattened pass, or nothing if flattening would not widen its packs.
std::optional<reduce::PlannedPass> flatten_planes(const reduce::PlannedPass& pass,
                                                  const Work& work);

// Turns a flattened pass's arguments into those of its merges, whose groups are the channels.
void join_channels(const reduce::PlannedPass& pass, reduce::Args& args);

}  // namespace hipdnn::gpu
