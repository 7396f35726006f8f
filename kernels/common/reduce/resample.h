// Pooling and its gradient. Both gather, so no two threads add to one element. The batch and the
// channels are axes like the others, with windows of one position.
//
// A position is an element's row-major place in its plane of x. The host picks a Real that holds
// every position exactly.
#pragma once

#include "common/reduce/output_pack.h"
#include "common/reduce/rescale.h"

namespace hipdnn::reduce {

template <class Device>
HIPDNN_INLINE typename Device::Real window_volume(const OutputPack<Device>& out) {
  typename Device::Real volume = 1;
  HIPDNN_UNROLL
  for (int axis = out.kFirstAxis; axis < kMaxAxes; ++axis) volume *= out.window(axis).size;
  return volume;
}

// The first of the positions `from`, `from + dilation`, ... that is at least `least`.
template <class Index>
HIPDNN_INLINE Index first_tap(Index from, Index dilation, Index least) {
  if (dilation == 1) return greater(from, least);
  return from + divided(greater<Index>(least - from, 0) + dilation - 1, dilation) * dilation;
}

// How many taps of a window lie in 0..size - 1, or 1 if none does. The window starts at `start`.
template <class Index>
HIPDNN_INLINE Index taps_inside(Index start, Index extent, Index dilation, Index size) {
  const Index span = lesser(size, start + extent) - first_tap<Index>(start, dilation, 0);
  return divided(greater<Index>(span, 1) + dilation - 1, dilation);
}

// One tap of the windows of a pack. It is padding for the lanes outside first..end - 1.
template <class Index>
struct Tap {
  Index offset, position;  // lane 0's, were it inside
  int first, end;
};

// Calls visit(tap) in row-major order. Of consecutive taps that are padding for every lane, it
// visits only one, so the work follows the size of x and not that of the window.
template <int kAxis, class Device, class Index, class Visit>
HIPDNN_INLINE void for_each_tap(const OutputPack<Device>& out, const Tap<Index>& outer,
                                Visit visit) {
  if constexpr (kAxis == kMaxAxes) {
    visit(outer);
  } else if constexpr (Device::is_known_unpooled(kAxis)) {
    Tap<Index> tap = outer;
    tap.offset += out.at[kAxis] * out.stride(kX, kAxis);
    tap.position += out.at[kAxis] * out.window(kAxis).plane_stride;
    for_each_tap<kAxis + 1>(out, tap, visit);
  } else {
    const auto window = out.window(kAxis);
    const Index start = out.at[kAxis] * window.stride - window.padding;
    const Index stop = start + window.extent(), dilation = window.dilation;
    const Index reach = out.lies_on(kAxis) ? (out.count - 1) * window.stride : 0;
    const Index end = clamped(window.source_size + dilation, start + 1, stop);
    for (Index i = lesser(first_tap(start, dilation, -reach - dilation), stop - 1); i < end;
         i += dilation) {
      Tap<Index> tap = outer;
      tap.offset += i * out.stride(kX, kAxis);
      tap.position += i * window.plane_stride;
      if (i < -reach || i >= window.source_size) {
        tap.end = 0;
      } else if (i < 0 || i + reach >= window.source_size) {
        tap.first = i < 0 ? int(divided(-i - 1, window.stride) + 1) : 0;
        tap.end =
            int(lesser<Index>(tap.end, divided(window.source_size - 1 - i, window.stride) + 1));
        // If all of x lies between two lanes' positions, skip to where the earlier lane reaches x.
        if (i + tap.first * window.stride >= window.source_size)
          i = first_tap(i, dilation, -(tap.first - 1) * window.stride) - dilation;
      }
      for_each_tap<kAxis + 1>(out, tap, visit);
    }
  }
}

// Calls visit(tap, its elements of x), which are 0 where the tap is padding.
template <class Device, class Visit, class Index = typename Device::Index>
HIPDNN_INLINE void for_each_tap(const OutputPack<Device>& out, Visit visit) {
  const Index stride = out.stride(kX) * out.window(out.pack_axis()).stride;
  for_each_tap<OutputPack<Device>::kFirstAxis>(
      out, Tap<Index>{0, 0, 0, out.count}, [&](const Tap<Index>& tap) {
        visit(tap, read<kX>(out.device,
                            {tap.offset + tap.first * stride, stride, tap.first, tap.end, 1}));
      });
}

// As in PyTorch, the index names the first of equal values, and the last of several NaNs.
template <class Device, class Value = typename Device::Value, class Index = typename Device::Index>
HIPDNN_INLINE Value max_pool(const OutputPack<Device>& out) {
  using Real = typename Device::Real;
  constexpr Real kPadding = -1, kNothing = -2;  // in place of a position
  const bool skips_padding = out.device.pooling() == Pooling::max;
  const auto along = out.window(out.pack_axis());
  const Value lowest = Device::broadcast(-bits_as<float>(0x7f800000u));
  const Value spacing = Device::broadcast(along.stride * along.plane_stride);

  Value result = lowest, winner = Device::broadcast(kNothing);
  for_each_tap(out, [&](const Tap<Index>& tap, Value x) {
    if (skips_padding) x = Device::between(tap.first, tap.end, x, lowest);
    if (has<kIndex>(out.device)) {
      const Value lanes = Device::lane_numbers() - Device::broadcast(tap.first);
      const Index first_position = tap.position + tap.first * along.stride * along.plane_stride;
      const Value position =
          Device::between(tap.first, tap.end, Device::broadcast(first_position) + lanes * spacing,
                          Device::broadcast(skips_padding ? kNothing : kPadding));
      const auto choose = [=](auto winner, auto position, auto best, auto x) {
        return ((winner == kNothing) | (x > best) | (x != x)) ? position : winner;
      };
      winner = each(choose, winner, position, result, x);
    }
    result = each(Greatest{}, result, x);
  });

  if (has<kIndex>(out.device)) {
    out.device.template write<kIndex>(out.lanes(kIndex),
                                      each(Greatest{}, winner, Device::broadcast(kPadding)));
  }
  return result;
}

template <class Device, class Value = typename Device::Value, class Index = typename Device::Index>
HIPDNN_INLINE Value average_pool(const OutputPack<Device>& out) {
  const Value one = Device::broadcast(1);
  const auto average = [&](const Value& scale) HIPDNN_INLINE_LAMBDA {
    Value sum{}, elements{};
    for_each_tap(out, [&](const Tap<Index>& tap, const Value& x) {
      sum = sum + x * scale;
      elements = elements + Device::between(tap.first, tap.end, one, Value{});
    });
    const Value count = out.device.pooling() == Pooling::mean_of_window
                            ? Device::broadcast(window_volume(out))
                            : each(Greatest{}, elements, one);
    return sum / count * inverse_of<Device>(scale);
  };
  return without_overflow<Device>(average, true);
}

template <class Device>
HIPDNN_INLINE void pool(const OutputPack<Device>& out) {
  out.emit(is_max(out.device.pooling()) ? max_pool(out) : average_pool(out));
}

// For each of the lanes first, first + stride, ... below `end`, a window that holds its element.
template <class Index>
struct CoveringWindow {
  Index dy_offset, index_offset;  // of lane `first`
  int first, end;
  Index tap;       // the lanes' tap in their windows, on the pack axis
  Index elements;  // of x in such a window, over the other axes
};

// Each lane visits its windows from the last to the first, so no sum depends on the pack axis.
template <int kAxis, class Device, class Index, class Visit>
HIPDNN_INLINE void for_each_covering_window(const OutputPack<Device>& out,
                                            const CoveringWindow<Index>& outer, Visit visit) {
  if constexpr (kAxis == kMaxAxes) {
    visit(outer);
  } else if constexpr (Device::is_known_unpooled(kAxis)) {
    CoveringWindow<Index> cover = outer;
    cover.dy_offset += out.at[kAxis] * out.stride(kDy, kAxis);
    cover.index_offset += out.at[kAxis] * out.stride(kIndex, kAxis);
    for_each_covering_window<kAxis + 1>(out, cover, visit);
  } else {
    const auto window = out.window(kAxis);
    const bool on_pack_axis = out.lies_on(kAxis);
    const Index padded = out.at[kAxis] + window.padding, lanes = on_pack_axis ? out.count : 1;
    // Lane `first` lies `place` positions into window o. Each turn moves to the next tap that some
    // lane lies on.
    Index o = lesser(window.source_size - 1, divided(padded + lanes - 1, window.stride));
    Index place = greater<Index>(padded - o * window.stride, 0);
    if (place == 0) o = lesser(o, divided(padded + window.stride - 1, window.stride));
    for (Index first = o * window.stride + place - padded; place < window.extent();) {
      const Index tap = divided(place, window.dilation);
      CoveringWindow<Index> cover = outer;
      if (on_pack_axis) {
        cover.first = int(first);
        cover.end = int(lesser(lanes, first + (window.source_size - 1 - o) * window.stride + 1));
        cover.tap = tap;
      } else {
        const Index start = o * window.stride - window.padding;
        cover.elements *= taps_inside(start, window.extent(), window.dilation, out.size(kAxis));
      }
      cover.dy_offset += o * out.stride(kDy, kAxis);
      cover.index_offset += o * out.stride(kIndex, kAxis);
      if (tap * window.dilation == place) for_each_covering_window<kAxis + 1>(out, cover, visit);

      const Index to_next_tap = (tap + 1) * window.dilation - place;
      place += to_next_tap, first += to_next_tap;
      if (window.dilation > 1) {
        const Index earlier = lesser(o, divided(first, window.stride));
        o -= earlier, first -= earlier * window.stride;
      }
      if (first >= lanes || (first == window.stride && o > 0)) {
        if (o-- == 0) break;
        place += window.stride - first;
        first = 0;
      }
    }
  }
}

// An index that names no element of its own window sends its gradient nowhere.
template <class Device, class Value = typename Device::Value, class Index = typename Device::Index>
HIPDNN_INLINE void pool_gradient(const OutputPack<Device>& out) {
  const Pooling pooling = out.device.pooling();
  const int pack_axis = out.pack_axis();
  const auto along = out.window(pack_axis);
  const int step = int(lesser<Index>(along.stride, Device::kWidth));
  const Value lanes = Device::lane_numbers();

  Index first_position = 0;
  HIPDNN_UNROLL
  for (int axis = out.kFirstAxis; axis < kMaxAxes; ++axis) {
    first_position += out.at[axis] * out.window(axis).plane_stride;
  }
  const Value position =
      Device::broadcast(first_position) + lanes * Device::broadcast(along.plane_stride);
  // How many taps fit in x before each lane, and from it on.
  Value before = Device::broadcast(out.column) + lanes;
  Value after = Device::broadcast(out.size(pack_axis) - out.column) - lanes;
  if (along.dilation > 1 && pooling == Pooling::mean_of_elements) {
    HIPDNN_NO_UNROLL
    for (int lane = 0; lane < out.count; ++lane) {
      const Index left = out.column + lane, right = out.size(pack_axis) - 1 - left;
      before = Device::between(0, lane, before, Device::broadcast(divided(left, along.dilation)));
      after =
          Device::between(0, lane, after, Device::broadcast(divided(right, along.dilation) + 1));
    }
  }

  const auto gradient = [&](const Value& scale) HIPDNN_INLINE_LAMBDA {
    Value dx{};
    for_each_covering_window<OutputPack<Device>::kFirstAxis>(
        out, CoveringWindow<Index>{0, 0, 0, out.count, 0, 1},
        [&](const CoveringWindow<Index>& cover) {
          Value dy = read<kDy>(out.device,
                               {cover.dy_offset, out.stride(kDy), cover.first, cover.end, step});
          if (has<kIndex>(out.device)) {
            const Value index = read<kIndex>(
                out.device, {cover.index_offset, out.stride(kIndex), cover.first, cover.end, step});
            dy = each([](auto dy, auto a, auto b) { return a == b ? dy : 0; }, dy, index, position);
          } else if (pooling == Pooling::mean_of_elements) {
            const Value elements = each(Least{}, before, Device::broadcast(cover.tap)) +
                                   each(Least{}, after, Device::broadcast(along.size - cover.tap));
            dy = dy / (elements * Device::broadcast(cover.elements));
          }
          dx = dx + dy * scale;
        });
    if (pooling == Pooling::mean_of_window) dx = dx / Device::broadcast(window_volume(out));
    return dx * inverse_of<Device>(scale);
  };
  // Only a sum that is divided afterwards overflows where its result does not.
  out.emit(without_overflow<Device>(gradient, pooling == Pooling::mean_of_window));
}

}  // namespace hipdnn::reduce
