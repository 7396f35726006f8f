// An operand whose elements are multiplied by the scales of their blocks, one by one as they load.
#pragma once

#include "gpu/gemm/block_scales.h"
#include "gpu/gemm/operand.h"

namespace hipdnn::gpu {

template <DataType kType>
HIPDNN_INLINE float multiplier_of(const BlockScale& scale, u64 code) {
  const float value = held_value<kType>(code);
  return scale.is_negative ? exp2(-value) : value;
}

struct ScaledPlace {
  i64 offset, scale_offset;
};

template <DataType kScale>
struct ScaledOperand : StridedOperand {
  const BlockScale& scale;
  i64 scale_origin;

  HIPDNN_INLINE ScaledPlace outer(int i) const {
    return {StridedOperand::outer(i).offset, scale_origin + scale.outer_offset(i)};
  }
  HIPDNN_INLINE ScaledPlace depth(int k) const {
    return {StridedOperand::depth(k).offset, scale.depth_offset(k)};
  }
  HIPDNN_INLINE bool exists(ScaledPlace, ScaledPlace) const { return true; }
};

template <DataType kTo, DataType kFrom, DataType kScale>
HIPDNN_INLINE Stored<kTo> read_element(const ScaledOperand<kScale>& operand,
                                       const ScaledPlace& outer, const ScaledPlace& depth) {
  const u64 code = load_code(operand.scale.data, kScale, outer.scale_offset + depth.scale_offset);
  const float value = read_as<DataType::FLOAT, kFrom>(operand.data, outer.offset + depth.offset);
  return from_real<kTo>(value * multiplier_of<kScale>(operand.scale, code));
}

// The operand as it is if kScale is UNSET.
template <DataType kScale>
HIPDNN_INLINE auto with_scale(const StridedOperand& operand, const BlockScale& scale, i64 origin) {
  if constexpr (kScale == DataType::UNSET) {
    return operand;
  } else {
    return ScaledOperand<kScale>{operand, scale, origin};
  }
}

}  // namespace hipdnn::gpu
