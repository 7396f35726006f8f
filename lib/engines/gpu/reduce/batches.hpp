// Whether a pass's layout lets its threads load in batches: see gpu/reduce/batch.h.
#pragma once

#include <optional>

#include "engines/reduce/step.hpp"
#include "gpu/reduce/launch.h"
#include "runtime/config_text.hpp"

namespace hipdnn::gpu {

struct BatchLayout {
  int width;  // the most lanes that leave every pack whole and aligned
  // The roles that are read in packs of neighbours, and those with one element for a whole pack.
  unsigned contiguous = 0, repeats = 0;
  // Set if the fused program can take whole batches too: a bit for each of its broadcast tensors.
  // Nothing else in the layout depends on these, so results are bit-identical, fused or not.
  std::optional<unsigned> epilogue_repeats{}, prologue_repeats{};
};

// For a pass that reduces groups. Nothing if its axes or types do not allow batches.
std::optional<BatchLayout> batch_layout(const reduce::PlannedPass& pass);

// For a program whose columns are channels. A bit for each tensor that is broadcast along them, or
// nothing if it cannot take batches of packs of so many.
std::optional<unsigned> repeats_across(const Epilogue& program, int width);
// Sets what store_across() needs to know of it. Null stands for one that takes no batches.
void describe_across(ConfigText& config, const Epilogue* program, int width);

// For pooling and its gradient. Nothing unless their tensors are contiguous along the packs. Its
// width is the pass's if packs move whole, and otherwise 1.
std::optional<BatchLayout> pooling_layout(const reduce::PlannedPass& pass);

// A bit for each axis of Args that is neither pooled nor in blocks.
unsigned unpooled_axes(const reduce::PlannedPass& pass);

// Whether an int holds every index and offset of a pooling.
bool has_small_offsets(const reduce::Args& args);

// Whether a pointer, or all of a program's or a launch's, let whole packs move as words.
bool starts_a_pack(const void* data, DataType type, int width);
bool is_aligned(const EpilogueArgs& args, int width);
bool is_aligned(const BatchLayout& layout, const ReduceLaunch& launch);

}  // namespace hipdnn::gpu
