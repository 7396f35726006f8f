// Gather, rotary and adaptive pooling: each element of the result finds its inputs from its own
// position. The result's columns are one axis, and a call makes a run of them.
//
// A device is a class with these members:
//
//   T, kRun             the type that holds a value, and the most columns of a run
//   read<input>         fills an array of kRun with `count` elements, from an offset and a stride
//   read_index          one element of gather's index
//   lanes(count)        how many columns to work out, for a run of `count`
//   is_interleaved, has_entry_per_pair   those of Args, which a GPU knows as it compiles
#pragma once

#include "common/epilogue.h"
#include "common/rotary.h"

namespace hipdnn::indexing {

enum class Routine : u8 { gather, rotary, average_pool, max_pool };

enum Input { kX, kCos, kSin, kInputs, kIndex = kCos };

struct Args {
  // The result's axes from the inside out. The first is the columns.
  struct Axis {
    i64 size;
    i64 strides[kInputs];  // 0 where an input does not vary
    i64 source_size;       // of x, for pooling
  };

  const void* inputs[kInputs];
  DataType types[kInputs];
  int rank;
  Axis axes[kMaxAxes];
  i64 rows;
  i64 period;  // no run crosses a multiple of this
  EpilogueArgs epilogue;

  i64 entries, entry_stride;  // of the axis that gather picks from

  i64 pairs;  // that rotary turns
  bool is_interleaved;
  bool has_entry_per_pair;  // in cos and sin; otherwise one for each feature
};

struct Offsets {
  i64 of[kInputs];
};

// Where a run lies.
struct Run {
  i64 row, column;
  int count;
  Offsets offsets;  // of the row
};

// Of column 0.
HIPDNN_INLINE Offsets row_offsets(const Args& args, i64 row) {
  Offsets offsets{};
  HIPDNN_NO_UNROLL
  for (int axis = 1; axis < args.rank; ++axis) {
    const Args::Axis& own = args.axes[axis];
    const i64 outer = axis + 1 < args.rank ? i64(u64(row) / u64(own.size)) : 0;
    HIPDNN_UNROLL
    for (int input = 0; input < kInputs; ++input)
      offsets.of[input] += (row - outer * own.size) * own.strides[input];
    row = outer;
  }
  return offsets;
}

// The columns of a run share one index.
template <class Device, class T = typename Device::T>
HIPDNN_INLINE void gather(const Args& args, const Run& run, T* y) {
  const Offsets& row = run.offsets;
  const i64* const strides = args.axes[0].strides;
  const i64 index = Device::read_index(args, row.of[kIndex] + run.column * strides[kIndex]);
  const i64 entry = clamped<i64>(index, 0, args.entries - 1) * args.entry_stride;
  Device::template read<kX>(args, y, row.of[kX] + entry + run.column * strides[kX], strides[kX],
                            run.count);
}

// A run is all first features, all second ones, whole interleaved pairs, or features that stay.
template <class Device, class T = typename Device::T>
HIPDNN_INLINE void rotary(const Args& args, const Run& run, T* y) {
  constexpr int kRun = Device::kRun;
  const Offsets& row = run.offsets;
  const i64* const strides = args.axes[0].strides;
  const auto read_x = [&](T* to, i64 column) {
    Device::template read<kX>(args, to, row.of[kX] + column * strides[kX], strides[kX], run.count);
  };
  if (run.column >= 2 * args.pairs) return read_x(y, run.column);

  T own[kRun], partner[kRun], cos[kRun], sin[kRun];
  const auto read_tables = [&](i64 entry, int count) {
    Device::template read<kCos>(args, cos, row.of[kCos] + entry * strides[kCos], strides[kCos],
                                count);
    Device::template read<kSin>(args, sin, row.of[kSin] + entry * strides[kSin], strides[kSin],
                                count);
  };
  read_x(own, run.column);
  const int count = Device::lanes(run.count);
  if (!Device::is_interleaved(args)) {
    const bool is_first = run.column < args.pairs;
    read_x(partner, run.column + (is_first ? args.pairs : -args.pairs));
    read_tables(run.column - (Device::has_entry_per_pair(args) && !is_first ? args.pairs : 0),
                run.count);
    HIPDNN_UNROLL
    for (int c = 0; c < count; ++c) y[c] = rotated(own[c], partner[c], cos[c], sin[c], is_first);
    return;
  }
  const int shift = Device::has_entry_per_pair(args);
  read_tables(run.column >> shift, run.count >> shift);
  HIPDNN_UNROLL
  for (int c = 0; c < count; ++c)
    y[c] = rotated(own[c], own[(c ^ 1) % kRun], cos[c >> shift], sin[c >> shift], c % 2 == 0);
}

// The columns of a run share one window. Sums are doubles, which neither drift nor overflow.
template <bool kIsMax, class Device, class T = typename Device::T>
HIPDNN_INLINE void adaptive_pool(const Args& args, const Run& run, T* y) {
  i64 extents[kMaxAxes], corner = 0, taps = 1, rest = run.row;
  HIPDNN_UNROLL
  for (int axis = 0; axis < kMaxAxes; ++axis) {
    extents[axis] = 1;
    if (axis >= args.rank) continue;
    const Args::Axis& own = args.axes[axis];
    i64 begin = axis == 0 ? run.column : rest % own.size;
    if (axis > 0) rest /= own.size;
    if (own.source_size != own.size) {
      const i64 end = ceil_div((begin + 1) * own.source_size, own.size);
      begin = begin * own.source_size / own.size;
      taps *= extents[axis] = end - begin;
    }
    corner += begin * own.strides[kX];
  }

  const int count = Device::lanes(run.count);
  double sums[Device::kRun];
  HIPDNN_NO_UNROLL
  for (i64 tap = 0; tap < taps; ++tap) {
    i64 offset = corner;
    rest = tap;
    HIPDNN_UNROLL
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      if (extents[axis] == 1) continue;
      offset += rest % extents[axis] * args.axes[axis].strides[kX];
      rest /= extents[axis];
    }
    T x[Device::kRun];
    Device::template read<kX>(args, x, offset, args.axes[0].strides[kX], run.count);
    HIPDNN_UNROLL
    for (int c = 0; c < count; ++c) {
      if constexpr (kIsMax) {
        y[c] = tap == 0 || x[c] > y[c] || x[c] != x[c] ? x[c] : y[c];
      } else {
        sums[c] = (tap == 0 ? 0 : sums[c]) + x[c] * (1.0 / double(taps));
      }
    }
  }
  HIPDNN_UNROLL
  for (int c = 0; !kIsMax && c < count; ++c) y[c] = T(sums[c]);
}

// Fills `y`, an array of Device::kRun.
template <Routine kRoutine, class Device>
HIPDNN_INLINE void compute(const Args& args, const Run& run, typename Device::T* y) {
  if constexpr (kRoutine == Routine::gather) {
    gather<Device>(args, run, y);
  } else if constexpr (kRoutine == Routine::rotary) {
    rotary<Device>(args, run, y);
  } else {
    adaptive_pool<kRoutine == Routine::max_pool, Device>(args, run, y);
  }
}

}  // namespace hipdnn::indexing
