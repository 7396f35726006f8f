#pragma once

#include "common/data_type.h"

namespace hipdnn::hopper {

// Two E4M3 or E5M2 codes as two halves, exactly.
HIPDNN_INLINE u32 widen_to_halves(u16 codes, DataType type) {
  u32 e4m3;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(e4m3) : "h"(codes));
  return type == DataType::FP8_E4M3 ? e4m3 : __byte_perm(codes, 0, 0x1404);
}

}  // namespace hipdnn::hopper
