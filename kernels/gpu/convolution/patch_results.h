// How a thread of a patch kernel hands its sums to the epilogue.
#pragma once

#include "gpu/convolution/patches.h"
#include "gpu/reduce/batch.h"

namespace hipdnn::gpu {

// Pack k of `sums` has Config::width channels from `channel` on, at places[k] from the corner.
template <class Sums>
HIPDNN_INLINE void store_batch(const PatchLaunch& launch, const Corner& corner,
                               const Corner (&places)[Config::depth], int channel,
                               const Sums& sums) {
  const int rows = launch.positions.rows, columns = launch.positions.columns;
  const int first = (corner.image * rows + corner.row) * columns + corner.column;
  BatchPlaces batch{};
  repeat<Config::depth>([&](int k) {
    const Corner& place = places[k];
    batch.is_inside[k] = (corner.row + place.row < rows) & (corner.column + place.column < columns);
    batch.position[k] = first + (batch.is_inside[k] ? place.row * columns + place.column : 0);
  });
  store_across<Program>(launch.epilogue, batch, channel, sums, launch.aligned);
}

}  // namespace hipdnn::gpu
