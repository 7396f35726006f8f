#include "runtime/tensor_map.hpp"

#include "runtime/cuda_api.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

using namespace cuda;

int data_type_of(const TensorMapSpec& spec) {
  const int element_bytes = spec.element_bytes;
  if (spec.rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  if (element_bytes == 1) return CU_TENSOR_MAP_DATA_TYPE_UINT8;
  if (element_bytes == 2) return CU_TENSOR_MAP_DATA_TYPE_UINT16;
  if (element_bytes == 4) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
  if (element_bytes == 8) return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "a tensor map has no elements of ", element_bytes, " bytes");
}

int swizzle_of(int swizzle_bytes) {
  if (swizzle_bytes == 0) return CU_TENSOR_MAP_SWIZZLE_NONE;
  if (swizzle_bytes == 32) return CU_TENSOR_MAP_SWIZZLE_32B;
  if (swizzle_bytes == 64) return CU_TENSOR_MAP_SWIZZLE_64B;
  if (swizzle_bytes == 128) return CU_TENSOR_MAP_SWIZZLE_128B;
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "a tensor map has no swizzle of ", swizzle_bytes, " bytes");
}

[[noreturn]] void refuse(const TensorMapSpec& spec, Result result) {
  std::string axes;
  for (int i = 0; i < spec.rank && i < 5; ++i) {
    axes += concat(" (", spec.extent[i], ", ", i ? spec.stride_bytes[i] : spec.element_bytes, ", ",
                   spec.box[i], ")");
  }
  fail(HIPDNN_STATUS_EXECUTION_FAILED, "CUDA could not encode a tensor map at ", spec.base,
       " with swizzle ", spec.swizzle_bytes, " and (extent, stride in bytes, box) =", axes, ": ",
       describe(result));
}

// `encode` calls the driver with the map's address.
template <class Encode>
TensorMap encoded(const TensorMapSpec& spec, Encode encode) {
  alignas(128) TensorMap map;  // as CUDA 13 declares it
  const ContextScope scope(any_context());
  if (const Result result = encode(&map); result != CUDA_SUCCESS) refuse(spec, result);
  // The driver sets this bit when the extents cover 128 KiB, and TMA may then touch any
  // of those bytes. NVIDIA's release notes (595.71.05) say to clear it for smaller allocations.
  if (spec.span_bytes < 128 * 1024) map.words[1] &= ~(1ull << 21);
  return map;
}

}  // namespace

TensorMap encode_tensor_map(const TensorMapSpec& spec) {
  static constexpr uint32_t unit_steps[5] = {1, 1, 1, 1, 1};
  return encoded(spec, [&](TensorMap* map) {
    return driver().cuTensorMapEncodeTiled(
        map, data_type_of(spec), spec.rank, spec.base, spec.extent, spec.stride_bytes + 1, spec.box,
        unit_steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(spec.swizzle_bytes),
        CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  });
}

TensorMap encode_im2col_map(const TensorMapSpec& spec, const PixelWalk& walk) {
  uint32_t steps[5] = {1, 1, 1, 1, 1};
  for (int axis = 0; axis < spec.rank - 2; ++axis) steps[1 + axis] = walk.step[axis];
  return encoded(spec, [&](TensorMap* map) {
    return driver().cuTensorMapEncodeIm2col(
        map, data_type_of(spec), spec.rank, spec.base, spec.extent, spec.stride_bytes + 1,
        walk.lower, walk.upper, spec.box[0], spec.box[1], steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
        swizzle_of(spec.swizzle_bytes), CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
        CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  });
}

}  // namespace hipdnn
