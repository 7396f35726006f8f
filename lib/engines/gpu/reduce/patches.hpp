// The host's side of pooling in patches: see gpu/reduce/patch.h.
#pragma once

#include <optional>
#include <vector>

#include "engines/reduce/step.hpp"
#include "gpu/reduce/patch_launch.h"

namespace hipdnn::gpu {

class Patches {
 public:
  // For pooling or its gradient in float32. Nothing unless the windows are small, and the source
  // and the index are contiguous along the packs.
  static std::optional<Patches> plan(const sweep::Planned& sweep);

  KernelSource source(const sweep::Planned& sweep, const std::string& name) const;
  // For the sweep's arguments, with their pointers.
  PatchLaunch bind(const sweep::Args& args) const;

 private:
  // In packs of at most so many lanes.
  Patches(const sweep::Planned& sweep, int width);

  void lay_out(const sweep::Planned& sweep);
  bool is_small() const;

  sweep::Role source_role_;
  int pack_axis_;
  std::vector<PatchAxis> axes_;
  i64 count_ = 1;                                  // of patches
  i64 taps_ = 1, results_ = 1, loaded_registers_;  // of a window, and of a patch
  PatchLaunch launch_{};
};

}  // namespace hipdnn::gpu
