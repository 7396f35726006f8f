// Tensor maps, which tell TMA (sm_90 and later) how a tensor lies in memory.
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
  int swizzle_bytes;            // 0, 32, 64 or 128
  bool rounds_to_tf32 = false;  // each float that it loads
};

// Loads outside the extents read zero. Any thread may call this once a CUDA device is open.
TensorMap encode_tensor_map(const TensorMapSpec& spec);

// The pixels that an im2col load walks over, innermost axis first: along each spatial axis from
// `lower` to before extent + `upper`, `step` apart, and then on into the next image.
struct PixelWalk {
  int lower[3], upper[3];
  uint32_t step[3];
};

// The axes are the channels, one to three spatial ones and the batch. A load brings box[0] channels
// of each of box[1] pixels.
TensorMap encode_im2col_map(const TensorMapSpec& spec, const PixelWalk& walk);

}  // namespace hipdnn
