// Average pooling of [N, C, H, W] over whole windows, and its gradient, with C innermost. Either
// result is the sum of a rectangle of pixels, over the window's volume. This finds each rectangle
// once for all its channels, and adds in the order of resample.h.
#pragma once

#include "cpu/reduce/direct.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

class AverageLines {
 public:
  AverageLines(const reduce::Args& args, bool backward)
      : args_(args), backward_(backward), role_(backward ? reduce::kDy : reduce::kX) {}

  // Returns false, with the line unfinished, if this is another kind of pooling, if the result is
  // not only stored in the source's type, or if a sum is not finite.
  bool run(i64 line) const {
    if (args_.pooling != reduce::Pooling::mean_of_window || channels_ < kLanes<float>) return false;
    const EpilogueArgs& epilogue = args_.epilogue;
    const i64 height = args_.axes[kRowAxis].size, width = args_.axes[kRowAxis + 1].size;
    const PlainResult result = plain_result(epilogue, {line * width, 0, width, channels_});
    if (!result.data || result.bias.data) return false;
    const reduce::Buffer& source = args_.tensors[role_];
    if (source.type != result.type) return false;
    const Terms down = terms_at(kRowAxis, line % height);
    const i64 offset = line / height * args_.axes[kRowAxis - 2].strides[role_] + down.offset;
    if (result.type == DataType::FLOAT) {
      return average(result.as<float>(result.type), static_cast<const float*>(source.data) + offset,
                     down, ReadNative<float>(),
                     [](float* to, Vector<float> value) { store(to, value); });
    }
    bool is_done = false;
    with_16_bits(result.type, [&](auto widen, auto narrow) {
      is_done = average(result.as<u16>(result.type), static_cast<const u16*>(source.data) + offset,
                        down, widen, narrow);
    });
    return is_done;
  }

 private:
  static constexpr int kRowAxis = kMaxAxes - 2;

  // The pixels of the source that one position sums along an axis, in their order.
  struct Terms {
    i64 offset, step, count;
  };

  HIPDNN_INLINE Terms terms_at(int axis, i64 position) const {
    const reduce::Window& window = args_.windowing.windows[axis];
    const i64 stride = args_.axes[axis].strides[role_];
    if (!backward_) {
      const i64 start = position * window.stride - window.padding, first = greater(start, 0ll);
      return {first * stride, stride, lesser(start + window.size, window.source_size) - first};
    }
    const i64 padded = position + window.padding;
    const i64 first =
        reduce::divided(greater(padded - window.size + window.stride, 0ll), window.stride);
    const i64 last = lesser(reduce::divided(padded, window.stride), window.source_size - 1);
    return {last * stride, -stride, last - first + 1};
  }

  // The last vector overlaps the one before it.
  template <class Element, class Read, class Write>
  __attribute__((noinline)) bool average(Matrix<Element> to, const Element* from, Terms down,
                                         Read read, Write write) const {
    const reduce::Window* const windows = args_.windowing.windows + kRowAxis;
    const float volume = float(windows[0].size) * float(windows[1].size);
    const i64 channels = channels_;
    Vector<u32> not_finite{};
    for (i64 w = 0; w < args_.axes[kRowAxis + 1].size; ++w) {
      const Terms across = terms_at(kRowAxis + 1, w);
      for (i64 first = 0; first < channels; first += kPackLanes<float>) {
        i64 at[kPackVectors];
        for (int v = 0; v < kPackVectors; ++v)
          at[v] = lesser(first + v * kLanes<float>, channels - kLanes<float>);
        Vector<float> sums[kPackVectors] = {};
        for (i64 i = 0; i < down.count; ++i) {
          const Element* pixel = from + i * down.step + across.offset;
          for (i64 j = 0; j < across.count; ++j, pixel += across.step) {
            prefetch_ahead(pixel + first, kPackLanes<float>);
            HIPDNN_UNROLL
            for (int v = 0; v < kPackVectors; ++v) sums[v] += read(pixel + at[v]);
          }
        }
        prefetch_ahead(to[w] + first, kPackLanes<float>);
        HIPDNN_UNROLL
        for (int v = 0; v < kPackVectors; ++v) {
          not_finite |= Vector<u32>(sums[v] - sums[v]);
          write(to[w] + at[v], sums[v] / volume);
        }
      }
    }
    return reduce(not_finite, [](auto a, auto b) { return a | b; }) == 0;
  }

  const reduce::Args& args_;
  const bool backward_;
  const reduce::Role role_;
  const i64 channels_ = args_.axes[kRowAxis - 1].size;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
