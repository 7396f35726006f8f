// The host's side of gpu/reduce/tiled_pooling.h.
#pragma once

#include <optional>
#include <vector>

#include "engines/reduce/step.hpp"
#include "gpu/reduce/pool_tile_launch.h"

namespace hipdnn::gpu {

class TiledPooling {
 public:
  // For pooling or its gradient in float32. Nothing unless the windows are small, and the source
  // and the index are contiguous along the packs.
  static std::optional<TiledPooling> plan(const reduce::PlannedPass& pass);

  KernelSource source(const reduce::PlannedPass& pass, const std::string& name) const;
  // For the pass's arguments, with their pointers.
  PoolTileLaunch bind(const reduce::Args& args) const;

 private:
  // In packs of at most so many lanes.
  TiledPooling(const reduce::PlannedPass& pass, int width);

  void lay_out(const reduce::PlannedPass& pass);
  bool is_small() const;

  reduce::Role source_role_;
  int pack_axis_;
  std::vector<PoolTileAxis> axes_;
  i64 count_ = 1;                                  // of tiles
  i64 taps_ = 1, results_ = 1, loaded_registers_;  // of a window, and of a tile
  PoolTileLaunch launch_{};
};

}  // namespace hipdnn::gpu
