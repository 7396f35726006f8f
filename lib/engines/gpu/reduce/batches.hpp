// Whether a sweep's layout lets its threads work in batches: see gpu/reduce/batch.h.
#pragma once

#include <optional>

#include "engines/reduce/step.hpp"
#include "gpu/reduce/launch.h"

namespace hipdnn::gpu {

struct BatchLayout {
  int width;  // the most lanes that leave every pack whole and aligned
  // The roles that are read in packs of neighbours, and those with one element for a whole pack.
  unsigned contiguous = 0, repeats = 0;
  // For a program that can take whole batches too, which of its tensors repeat. The rest of the
  // layout never depends on these, so fusion changes the order of no sum.
  std::optional<unsigned> epilogue_repeats{}, prologue_repeats{};
};

// For a sweep that folds groups. Nothing if its axes or types are too unusual.
std::optional<BatchLayout> batch_layout(const sweep::Planned& sweep);

// For pooling and its gradient. Nothing unless their tensors are contiguous along the packs. Its
// width is the sweep's if packs move whole, and otherwise 1.
std::optional<BatchLayout> run_layout(const sweep::Planned& sweep);

// A bit for each axis of Args that is neither pooled nor in blocks.
unsigned unpooled_axes(const sweep::Planned& sweep);

// Whether an int holds every index and offset of a run.
bool has_small_offsets(const sweep::Args& args);

// Whether a pointer, or all of a launch's, let whole packs move as words.
bool starts_a_pack(const void* data, DataType type, int width);
bool is_aligned(const BatchLayout& layout, const SweepLaunch& launch);

}  // namespace hipdnn::gpu
