// Pooling and its gradient, for small windows that are compiled in. A thread takes one tile. The
// sums have the order of common/reduce/resample.h, so the results have the same bits.
#pragma once

#include "gpu/reduce/pool_tile.h"

namespace hipdnn::gpu {

using reduce::Pooling;

constexpr Pooling kPooling = Pooling(Config::pooling);
constexpr bool kIsMax = reduce::is_max(kPooling);
constexpr bool kDividesSum = Config::is_forward ? !kIsMax : kPooling == Pooling::mean_of_window;
constexpr int kTaps = Config::taps;
constexpr bool kHasIndex = Config::index_type != DataType::UNSET;

HIPDNN_INLINE constexpr Point taps() {
  return Point::of([](int axis) { return PoolTile::shape(axis).size; });
}

// The element of x at a tap of a window.
HIPDNN_INLINE Point element_at(const Point& window, int tap) {
  return Point::of([&](int axis) {
    const PoolTileAxis shape = PoolTile::shape(axis);
    return window.at[axis] * shape.stride - shape.padding +
           taps().point(tap).at[axis] * shape.dilation;
  });
}

// The window that has an element of x at a tap, if any has.
HIPDNN_INLINE bool find_window(const Point& element, int tap, Point& window) {
  const Point first = element_at({}, tap);
  return Point::all([&](int axis) {
    const int distance = element.at[axis] - first.at[axis], stride = PoolTile::shape(axis).stride;
    window.at[axis] = distance / stride;
    return distance % stride == 0;
  });
}

// The first of equal values wins, and the last of several NaNs. Going through the taps backwards,
// a tap replaces the winner unless it is smaller or the winner is NaN.
template <class Source>
HIPDNN_INLINE float maximum(const PoolTile& tile, const Source& x, const Point& window,
                            int& winner) {
  float best = -infinity();
  winner = -1;
  unrolled<kTaps>([&](int turn) {
    const Point element = element_at(window, kTaps - 1 - turn);
    const bool is_inside = tile.has_source(element);
    const bool counts = is_inside || kPooling == Pooling::max_with_zeros;
    const float value = x(element);
    const int position = tile.position_of(tile.in_source(element));
    if (counts & !(value < best) & (best == best)) winner = is_inside ? position : -1;
    if (counts) best = reduce::Greatest{}(best, value);
  });
  return best;
}

HIPDNN_INLINE float divisor(const PoolTile& tile, const Point& window) {
  return kPooling == Pooling::mean_of_window ? kTaps : tile.elements_in(tile.in_result(window));
}

template <class Source>
HIPDNN_INLINE float mean(const PoolTile& tile, const Source& x, const Point& window) {
  float sum = 0;
  unrolled<kTaps>([&](int tap) { sum += x(element_at(window, tap)); });
  return sum / divisor(tile, window);
}

template <class Source, class Index>
HIPDNN_INLINE float gradient(const PoolTile& tile, const Source& dy, const Index& index,
                             const Point& element) {
  const int position = tile.position_of(tile.in_result(element));
  float dx = 0;
  unrolled<kTaps>([&](int tap) {
    Point window;
    if (!find_window(element, tap, window)) return;
    const float term = dy(window);
    if (kPooling == Pooling::mean_of_elements) {
      dx += term / tile.elements_in(tile.in_source(window));
    } else if (!kIsMax || int(index(window)) == position) {
      dx += term;
    }
  });
  return kPooling == Pooling::mean_of_window ? dx / kTaps : dx;
}

// Averages whose sums overflowed are taken again: see common/reduce/rescale.h. This loads its
// elements afresh, so that the usual path need not keep them in registers.
HIPDNN_INLINE void redo_overflowed(const PoolTile& tile, const PoolTileLaunch& launch,
                                   const Point& start, float (&values)[Config::width]) {
  float zero = 0;
  unrolled<Config::width>([&](int lane) { zero += values[lane] * 0; });
  if (__builtin_expect(zero == 0, true)) return;

  HIPDNN_NO_UNROLL
  for (int lane = 0; lane < Config::width; ++lane) {
    const Point place = start.moved(lane);
    float sum = 0;
    HIPDNN_NO_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) {
      Point source = element_at(place, tap);
      if (!Config::is_forward && !find_window(place, tap, source)) continue;
      sum +=
          tile.load_one<Config::source_type>(launch.source, source) * reduce::Scales<float>::kDown;
    }
    // Rotating the values keeps them in registers, where an index would not.
    const float plain = values[0],
                rescaled = sum / divisor(tile, place) * reduce::Scales<float>::kUp;
    unrolled<Config::width - 1>([&](int next) { values[next] = values[next + 1]; });
    values[Config::width - 1] = plain * 0 == 0 ? plain : rescaled;
  }
}

// The host writes the entry point, which is named after the routine.
HIPDNN_INLINE void pool_tiles(const PoolTileLaunch& launch) {
  wait_for_previous_kernel();
  const u32 number = u32(block_index()) * PoolTileLaunch::kThreads + thread_index();
  if (number >= launch.tiles) return;
  const PoolTile tile(launch, number);
  constexpr DataType kIndexType = kHasIndex ? Config::index_type : DataType::INT32;
  const auto source = tile.load<Config::source_type>(launch.source);
  const auto index = tile.load<kIndexType>(launch.index, kHasIndex && !Config::is_forward);

  tile.for_each_pack([&](const Point& start) {
    float values[Config::width];
    int winners[Config::width];
    unrolled<Config::width>([&](int lane) {
      const Point place = start.moved(lane);
      values[lane] = !Config::is_forward ? gradient(tile, source, index, place)
                     : kIsMax            ? maximum(tile, source, place, winners[lane])
                                         : mean(tile, source, place);
    });
    if constexpr (kDividesSum) redo_overflowed(tile, launch, start, values);
    if (Config::is_forward && kHasIndex) tile.write_index<kIndexType>(start, winners);
    tile.emit(start, values);
  });
}

}  // namespace hipdnn::gpu
