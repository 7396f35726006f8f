// Batch normalization of channels-first data whose planes are no whole number of packs, such as
// 7 x 7. Each position of each channel becomes a group that reduces only the batch, so packs run on
// from one plane into the next. A merge takes a channel's positions as so many more splits.
#pragma once

#include <optional>

#include "engines/reduce/step.hpp"

namespace hipdnn::gpu {

// Nothing unless it takes batches of wider packs that way.
std::optional<sweep::Planned> spread_channels(const sweep::Planned& sweep, const Work& work);

// Turns the arguments of such a sweep into those of its merges, whose groups are the channels.
void join_channels(const sweep::Planned& sweep, sweep::Args& args);

}  // namespace hipdnn::gpu
