// The kernels that rewrite attention's inputs in the workspace. None is specialised.
#pragma once

#include "hopper/attention/params.h"
#include "hopper/registers.cuh"

namespace hipdnn::hopper {

// The rows of a tensor that is copied. A thread has eight columns of one.
struct CopiedChunk {
  i64 source, target;  // element offsets of the row
  int column;
  bool exists;

  HIPDNN_INLINE CopiedChunk(const RowsCopy& copy, u32 block) {
    const u32 task = block * blockDim.x + threadIdx.x;
    u32 rest = copy.chunks.quotient(task);
    column = copy.chunks.remainder(task) * 8;
    source = target = 0;
    HIPDNN_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      const u32 index = copy.extents[axis].remainder(rest);
      source += index * copy.source.stride[axis];
      target += index * copy.target.stride[axis];
      rest = copy.extents[axis].quotient(rest);
    }
    exists = rest == 0;
  }
};

// As in parts.cuh. An infinity or a NaN goes to the low part, which meets only the other operand's
// high part. It leaves its sign in the high part, for when the other is infinite too.
extern "C" __global__ void hipdnn_hopper_attention_split_floats(
    const __grid_constant__ SplitParams params) {
  constexpr float kLargestPart = 0x1.fep127f;
  wait_for_previous_kernel();
  u32 block = blockIdx.x;
  const RowsCopy* copy = params.copies;
  for (; block >= copy->blocks; ++copy) block -= copy->blocks;
  const CopiedChunk chunk(*copy, block);
  if (!chunk.exists) return;

  alignas(16) float values[8] = {};
  if (chunk.column < copy->columns) {
    const float* source = static_cast<const float*>(copy->source.data) + chunk.source;
    for (int i = 0; i < 8; i += 4) {
      reinterpret_cast<float4&>(values[i]) =
          __ldcs(reinterpret_cast<const float4*>(source + chunk.column + i));
    }
  }
  alignas(16) u32 parts[kFloatParts][4];
  HIPDNN_UNROLL
  for (int i = 0; i < 4; ++i) {
    const float x = values[2 * i], y = values[2 * i + 1];
    const auto top = [&](float value) {
      return copysignf(isfinite(value) ? fminf(fabsf(value), kLargestPart) : 1, value);
    };
    float top_x = top(x), top_y = top(y);
    const u32 high = parts[0][i] = take_part(top_x, top_y);
    float rest_x = isfinite(x) ? x - unpack<DataType::BFLOAT16>(high, 0) : 0,
          rest_y = isfinite(y) ? y - unpack<DataType::BFLOAT16>(high, 1) : 0;
    parts[1][i] = take_part(rest_x, rest_y);
    parts[2][i] = pack<DataType::BFLOAT16>(isfinite(x) ? rest_x : x, isfinite(y) ? rest_y : y);
  }
  u16* target = static_cast<u16*>(copy->target.data) + chunk.target + chunk.column;
  for (int part = 0; part < kFloatParts; ++part) {
    *reinterpret_cast<uint4*>(target + part * round_up(copy->columns, 64)) =
        reinterpret_cast<uint4&>(parts[part]);
  }
}

// Gives a 16-bit bias the aligned rows that TMA needs.
extern "C" __global__ void hipdnn_hopper_attention_align_bias(
    const __grid_constant__ RowsCopy copy) {
  wait_for_previous_kernel();
  const CopiedChunk chunk(copy, blockIdx.x);
  if (!chunk.exists) return;
  const u16* source = static_cast<const u16*>(copy.source.data) + chunk.source;
  alignas(16) u16 values[8];
  HIPDNN_UNROLL
  for (int i = 0; i < 8; ++i)
    values[i] = source[lesser(chunk.column + i, copy.columns - 1) * copy.source.stride[3]];
  *reinterpret_cast<uint4*>(static_cast<u16*>(copy.target.data) + chunk.target + chunk.column) =
      reinterpret_cast<uint4&>(values);
}

// A block makes one batch entry's KeyMask.
extern "C" __global__ void hipdnn_hopper_attention_survey_keys(
    const __grid_constant__ SurveyParams params) {
  __shared__ int begin, end, count;
  if (threadIdx.x == 0) begin = params.keys, end = count = 0;
  __syncthreads();
  wait_for_previous_kernel();
  const u8* mask = static_cast<const u8*>(params.mask.data) + blockIdx.x * params.mask.stride[0];
  KeyMask& result = KeyMask::of(params.results, blockIdx.x);
  Range kept{params.keys, 0};
  int kept_count = 0;
#pragma unroll 4
  for (int first = threadIdx.x / 32 * 32; first < params.keys; first += blockDim.x) {
    const int key = first + lane_index();
    const u32 bits =
        __ballot_sync(kAllLanes, key < params.keys && __ldg(mask + key * params.mask.stride[3]));
    if (lane_index() == 0) result.words()[first / 32] = bits;
    if (bits) kept = {lesser(kept.begin, first + __ffs(bits) - 1), first + 32 - __clz(bits)};
    kept_count += __popc(bits);
  }
  if (lane_index() == 0) {
    atomicMin(&begin, kept.begin);
    atomicMax(&end, kept.end);
    atomicAdd(&count, kept_count);
  }
  __syncthreads();
  if (threadIdx.x == 0) result = {{begin, end}, count == end - begin ? Range{begin, end} : Range{}};
}

}  // namespace hipdnn::hopper
