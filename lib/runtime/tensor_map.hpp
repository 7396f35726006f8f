// Tensor maps, which tell the copy engine of sm_90 and later (TMA) how a tensor lies in memory.
#pragma once

#include <cstdint>

namespace hipdnn {

struct alignas(64) TensorMap {
  uint64_t words[16];
};

struct TensorMapSpec {
  void* base;
  uint64_t span_bytes;  // of the memory behind `base`, whatever the extents say
  int element_bytes;    // 1, 2, 4 or 8. A reducing store takes the last two as float and double
  int rank;
  uint64_t extent[5];        // innermost first
  uint64_t stride_bytes[5];  // entry 0 is unused: the innermost axis is contiguous
  uint32_t box[5];
  int swizzle_bytes;  // 0, 32, 64 or 128
};

// Loads outside the extents read zero. Any thread may call this once a CUDA device is open.
TensorMap encode_tensor_map(const TensorMapSpec& spec);

}  // namespace hipdnn
