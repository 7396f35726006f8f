// What the depthwise kernels share: see depthwise_launch.h.
#pragma once

#include "gpu/convolution/depthwise_launch.h"
#include "gpu/gemm/operand.h"

namespace hipdnn::gpu {

using Accumulator = Stored<Config::accumulator_type>;

// A thread's neighbouring channels. More than 1 only when each group has one filter too, and the
// source's channels are contiguous.
constexpr int kRun = Config::run;
using RunValues = Values<Accumulator, kRun>;

// Position p of a strip meets tap j of a piece in element p * kStep + j of their line.
constexpr int kStripAxis = Config::strip_axis, kPiece = Config::piece, kStep = Config::step;
constexpr int kLine = (kStrip - 1) * kStep + kPiece;

struct ThreadPlace {
  int channel_thread, strip_thread, piece_thread;
  int channel;  // the first of the run, in the result

  static HIPDNN_INLINE ThreadPlace of(const DepthwiseLaunch& launch, int channel_tile) {
    const u32 own = launch.channel_threads.remainder(thread_index());
    const u32 outer = launch.channel_threads.quotient(thread_index());
    return {int(own), int(launch.strip_threads.remainder(outer)),
            int(launch.strip_threads.quotient(outer)),
            int(channel_tile * launch.channel_threads.value + own) * kRun};
  }
  HIPDNN_INLINE bool takes_part(const DepthwiseLaunch& launch) const {
    return channel < launch.channels && piece_thread < launch.piece_threads;
  }
};

// The first position of a strip, and the first tap of a piece.
HIPDNN_INLINE Point strip_of(const DepthwiseLaunch& launch, int index) {
  Point point = launch.strips.point<Config::axes, false>(index);
  point.at[kStripAxis] *= kStrip;
  return point;
}
HIPDNN_INLINE Point piece_of(const DepthwiseLaunch& launch, int index) {
  Point point = launch.pieces.point<Config::axes, false>(index);
  point.at[kStripAxis] *= kPiece;
  return point;
}

// The last strip, and the last piece, may be short.
HIPDNN_INLINE int positions_in(const DepthwiseLaunch& launch, const Point& strip) {
  return lesser<int>(kStrip, launch.geometry[kStripAxis].positions - strip.at[kStripAxis]);
}
HIPDNN_INLINE int taps_in(const DepthwiseLaunch& launch, const Point& piece) {
  return lesser<int>(kPiece, launch.geometry[kStripAxis].taps - piece.at[kStripAxis]);
}

// Runs of channels as memory holds them, so that their loads are in flight until values() is
// called.
template <DataType kType, int kCount>
struct Runs {
  using Code = Unsigned<bits_of(kType)>;
  Words<Code, kRun> at[kCount];

  // They lie `stride` apart, and any that does not exist is zeros. kInWords says that the strides
  // suit wide loads.
  template <bool kInWords, class Exists>
  HIPDNN_INLINE void load(const ConvolutionTensor& tensor, i64 offset, i64 stride, bool aligned,
                          Exists exists) {
    if (kInWords && aligned) {
      const Code* next = static_cast<const Code*>(tensor.data) + offset;
      repeat<kCount>([&](int i) {
        at[i] = {};
        if (exists(i)) at[i] = *reinterpret_cast<const Words<Code, kRun>*>(next);
        next += stride;
      });
      return;
    }
    repeat<kCount>([&](int i) {
      Values<Code, kRun> codes = {};
      repeat<kRun>([&](int c) {
        if (exists(i)) codes.at[c] = load_code(tensor.data, kType, offset + c * tensor.strides[1]);
      });
      at[i] = bits_as<Words<Code, kRun>>(codes);
      offset += stride;
    });
  }

  HIPDNN_INLINE RunValues values(int i) const {
    const auto codes = bits_as<Values<Code, kRun>>(at[i]);
    RunValues run;
    repeat<kRun>([&](int c) { run.at[c] = Accumulator(held_value<kType>(codes.at[c])); });
    return run;
  }
};

using Line = Runs<Config::source_type, kLine>;

// Loads the line where a strip meets a piece, for the filters from `filter` on.
HIPDNN_INLINE Line load_line(const DepthwiseLaunch& launch, int filter, const Point& strip,
                             const Point& piece) {
  const i64* const strides = launch.source.strides;
  i64 offset = strip.lead * strides[0] + launch.channel_multiplier.quotient(filter) * strides[1];
  bool inside = true;
  repeat<Config::axes>([&](int index) {
    const int axis = kSpatialAxes - 1 - index;
    const int position = launch.geometry[axis].source(strip.at[axis], piece.at[axis]);
    offset += position * strides[2 + axis];
    inside &= axis == kStripAxis || launch.geometry[axis].contains(position);
  });

  const AxisGeometry& along = launch.geometry[kStripAxis];
  const u32 first = along.source(strip.at[kStripAxis], piece.at[kStripAxis]);
  const u32 pitch = kPiece > 1 ? 1 : along.stride;
  const int length =
      inside ? (positions_in(launch, strip) - 1) * kStep + taps_in(launch, piece) : 0;
  Line line;
  line.load<(kRun > 1)>(launch.source, offset, pitch * strides[2 + kStripAxis], launch.aligned,
                        [&](int i) { return (i < length) & along.contains(first + i * pitch); });
  return line;
}

}  // namespace hipdnn::gpu
