// The routines by their number.
#pragma once

#include "common/reduce/block_scale.h"
#include "common/reduce/norms.h"
#include "common/reduce/reduction.h"
#include "common/reduce/resample.h"

namespace hipdnn::sweep {

template <Routine kRoutine, class Piece>
HIPDNN_INLINE void perform(const Piece& piece) {
  if constexpr (kRoutine == Routine::reduce) reduce(piece);
  if constexpr (kRoutine == Routine::normalize_rows) normalize<false>(piece);
  if constexpr (kRoutine == Routine::normalize_channels) normalize<true>(piece);
  if constexpr (kRoutine == Routine::row_gradients)
    input_gradient<false>(piece, find_statistics(piece));
  if constexpr (kRoutine == Routine::channel_gradients)
    input_gradient<true>(piece, find_statistics(piece));
  if constexpr (kRoutine == Routine::parameter_gradients) parameter_gradients(piece);
}

template <Routine kRoutine, class Device>
HIPDNN_INLINE void perform(const Run<Device>& run) {
  if constexpr (kRoutine == Routine::pool) pool(run);
  if constexpr (kRoutine == Routine::pool_gradient) pool_gradient(run);
  if constexpr (kRoutine == Routine::quantize) quantize(run);
  if constexpr (kRoutine == Routine::dequantize) dequantize(run);
}

}  // namespace hipdnn::sweep
