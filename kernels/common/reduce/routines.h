// The routines by their number.
#pragma once

#include "common/reduce/block_scale.h"
#include "common/reduce/norms.h"
#include "common/reduce/reduction.h"
#include "common/reduce/resample.h"
#include "common/reduce/softmax.h"

namespace hipdnn::reduce {

template <Routine kRoutine, class Split>
HIPDNN_INLINE void perform(const Split& split) {
  if constexpr (kRoutine == Routine::reduce) reduce(split);
  if constexpr (kRoutine == Routine::normalize_rows) normalize<false>(split);
  if constexpr (kRoutine == Routine::normalize_channels) normalize<true>(split);
  if constexpr (kRoutine == Routine::row_gradients)
    input_gradient<false>(split, find_statistics(split));
  if constexpr (kRoutine == Routine::channel_gradients)
    input_gradient<true>(split, find_statistics(split));
  if constexpr (kRoutine == Routine::parameter_gradients) parameter_gradients(split);
  if constexpr (kRoutine == Routine::softmax) softmax(split);
}

template <Routine kRoutine, class Device>
HIPDNN_INLINE void perform(const OutputPack<Device>& out) {
  if constexpr (kRoutine == Routine::pool) pool(out);
  if constexpr (kRoutine == Routine::pool_gradient) pool_gradient(out);
  if constexpr (kRoutine == Routine::quantize) quantize(out);
  if constexpr (kRoutine == Routine::dequantize) dequantize(out);
}

}  // namespace hipdnn::reduce
