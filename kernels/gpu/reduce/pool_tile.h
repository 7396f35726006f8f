// A tile is the box of a pooling's result that one thread computes, and is one pack wide. The
// thread loads all that it needs of the source, which is x or dy, in whole words. In the backward
// pass a tile is a whole number of strides on each axis. So in both directions the compiler knows
// which loaded element goes to which result, and only the tensors' edges need checks.
#pragma once

#include "common/reduce/resample.h"
#include "gpu/epilogue.h"
#include "gpu/reduce/pool_tile_launch.h"

namespace hipdnn::gpu {

// Calls visit(0) to visit(kCount - 1). For CDNA, clang unrolls a nest of loops too late to keep the
// words that they index in registers. NVRTC takes five times as long over the recursion.
#if defined(__AMDGCN__)
template <int kCount, class Visit>
__attribute__((flatten)) HIPDNN_INLINE constexpr void unrolled(Visit visit) {
  if constexpr (kCount > 0) {
    unrolled<kCount - 1>(visit);
    visit(kCount - 1);
  }
}
#else
template <int kCount, class Visit>
HIPDNN_INLINE constexpr void unrolled(Visit visit) {
  HIPDNN_UNROLL
  for (int i = 0; i < kCount; ++i) visit(i);
}
#endif

// The indices of an element, a place relative to a tile's corner, or the sides of a box.
struct Point {
  int at[Config::rank];

  template <class F>
  static HIPDNN_INLINE constexpr Point of(F coordinate) {
    Point point{};
    unrolled<Config::rank>([&](int axis) { point.at[axis] = coordinate(axis); });
    return point;
  }
  // The sum of term(axis).
  template <class F>
  static HIPDNN_INLINE auto sum(F term) {
    decltype(term(0)) sum = 0;
    unrolled<Config::rank>([&](int axis) { sum += term(axis); });
    return sum;
  }
  template <class F>
  static HIPDNN_INLINE bool all(F holds) {
    bool all = true;
    unrolled<Config::rank>([&](int axis) { all &= holds(axis); });
    return all;
  }

  HIPDNN_INLINE Point moved(int lanes) const {
    Point point = *this;
    point.at[Config::pack_axis] += lanes;
    return point;
  }

  HIPDNN_INLINE constexpr int volume() const {
    int volume = 1;
    unrolled<Config::rank>([&](int axis) { volume *= at[axis]; });
    return volume;
  }
  // Between the points of this box and their row-major numbers.
  HIPDNN_INLINE Point point(int number) const {
    Point point;
    unrolled<Config::rank>([&](int turn) {
      const int axis = Config::rank - 1 - turn;
      point.at[axis] = number % at[axis];
      number /= at[axis];
    });
    return point;
  }
  HIPDNN_INLINE int number(const Point& point) const {
    int number = 0;
    unrolled<Config::rank>([&](int axis) { number = number * at[axis] + point.at[axis]; });
    return number;
  }
};

class PoolTile {
 public:
  static constexpr int kPackAxis = Config::pack_axis, kWord = Config::word;

  static HIPDNN_INLINE constexpr PoolTileAxis shape(int axis) {
    const auto digit = [=](u32 digits) { return int(digits >> 4 * axis & 15); };
    return {Config::is_forward,           digit(Config::sizes),     digit(Config::strides),
            digit(Config::paddings),      digit(Config::dilations), digit(Config::results),
            axis == kPackAxis ? kWord : 1};
  }
  // The boxes of the packs that it computes and of the words that it loads.
  static HIPDNN_INLINE constexpr Point packs() {
    return Point::of([](int axis) { return axis == kPackAxis ? 1 : shape(axis).results; });
  }
  static HIPDNN_INLINE constexpr Point words() {
    return Point::of([](int axis) { return shape(axis).words(); });
  }

  // Threads are numbered along the pack axis first, and then along the others from the last.
  HIPDNN_INLINE PoolTile(const PoolTileLaunch& launch, u32 number) : launch_(launch) {
    const auto take = [&](int axis) {
      numbers_.at[axis] = launch.axes[axis].tiles.remainder(number);
      number = launch.axes[axis].tiles.quotient(number);
    };
    take(kPackAxis);
    HIPDNN_UNROLL
    for (int axis = Config::rank - 1; axis >= 0; --axis) {
      if (axis != kPackAxis) take(axis);
    }
  }

  // The indices of a place, in the result and in the source.
  HIPDNN_INLINE Point in_result(const Point& place) const {
    return Point::of(
        [&](int axis) { return numbers_.at[axis] * shape(axis).results + place.at[axis]; });
  }
  HIPDNN_INLINE Point in_source(const Point& place) const {
    return Point::of(
        [&](int axis) { return numbers_.at[axis] * shape(axis).step() + place.at[axis]; });
  }

  // A word is all inside or all outside.
  HIPDNN_INLINE bool has_source(const Point& place) const {
    const Point start = start_of(word_of(place)), indices = in_source(start);
    return Point::all([&](int axis) {
      return (is_unpooled(axis) && (start.at[axis] == 0 || Config::has_whole_packs)) ||
             u32(indices.at[axis]) < u32(launch_.axes[axis].source_size);
    });
  }

  // Returns a function from a place in the source to its element, which is 0 outside.
  template <DataType kType>
  HIPDNN_INLINE auto load(const PoolTileLaunch::Tensor& tensor, bool is_wanted = true) const {
    using Code = Unsigned<bits_of(kType)>;
    using Word = Words<Code, kWord>;
    constexpr int kWords = words().volume();
    const Code* const corner =
        address(static_cast<const Code*>(tensor.data), tensor, in_source({}));
    Values<Word, kWords> loaded{};
    const auto load_each = [&](auto load) {
      unrolled<kWords>([&](int number) {
        const Point start = start_of(words().point(number));
        if (is_wanted && has_source(start))
          loaded.at[number] = load(address(corner, tensor, start));
      });
    };
    if (is_aligned()) {
      load_each([](const Code* from) { return *reinterpret_cast<const Word*>(from); });
    } else {
      load_each([](const Code* from) {
        return bits_as<Word>(*reinterpret_cast<const Values<Code, kWord>*>(from));
      });
    }
    return [loaded](const Point& place) {
      constexpr u32 kBits = bits_of(kType);
      const u32 bit = u32(place.at[kPackAxis]) % kWord * kBits;
      const u32 part = loaded.at[words().number(word_of(place))].at[bit / 32];
      return held_value<kType>(part >> bit % 32 & ~0u >> (32 - kBits));
    };
  }

  // The element at a place in the source, or 0 outside.
  template <DataType kType>
  HIPDNN_INLINE float load_one(const PoolTileLaunch::Tensor& tensor, const Point& place) const {
    const auto* const data = static_cast<const Unsigned<bits_of(kType)>*>(tensor.data);
    return has_source(place) ? float(held_value<kType>(*address(data, tensor, in_source(place))))
                             : 0;
  }

  // Calls visit(place) for the start of each pack that the result has.
  template <class Visit>
  HIPDNN_INLINE void for_each_pack(Visit visit) const {
    unrolled<packs().volume()>([&](int number) {
      const Point start = packs().point(number), indices = in_result(start);
      const auto is_inside = [&](int axis) {
        return start.at[axis] == 0 || indices.at[axis] < launch_.axes[axis].size;
      };
      if (Point::all(is_inside)) visit(start);
    });
  }

  // Hands a pack to the epilogue.
  HIPDNN_INLINE void emit(const Point& start, const float* values) const {
    Run<Config::width, Program::kTensors> run{launch_.epilogue, {}, 0, lanes()};
    const Point corner = in_result({});
    HIPDNN_UNROLL
    for (int t = 0; t < Program::kTensors; ++t) {
      const i64* const strides = launch_.result_strides[t];
      run.offsets.at[t] =
          Point::sum([&](int axis) { return u32(corner.at[axis]) * strides[axis]; }) +
          Point::sum([&](int axis) { return start.at[axis] * strides[axis]; });
    }
    Program::apply(run, values);
  }

  template <DataType kType>
  HIPDNN_INLINE void write_index(const Point& start, const int* positions) const {
    using Code = Unsigned<bits_of(kType)>;
    const PoolTileLaunch::Tensor& index = launch_.index;
    Code* const to = address(static_cast<Code*>(index.data), index, in_result(start));
    HIPDNN_UNROLL
    for (int first = 0; first < Config::width; first += kWord) {
      if (first >= lanes()) break;
      Values<Code, kWord> codes;
      HIPDNN_UNROLL
      for (int c = 0; c < kWord; ++c) codes.at[c] = Code(positions[first + c]);
      if (is_aligned()) {
        *reinterpret_cast<Words<Code, kWord>*>(to + first) = bits_as<Words<Code, kWord>>(codes);
      } else {
        *reinterpret_cast<Values<Code, kWord>*>(to + first) = codes;
      }
    }
  }

  // For the indices of an element of x. Unsigned, since those outside x may overflow.
  HIPDNN_INLINE int position_of(const Point& indices) const {
    return int(Point::sum([&](int axis) {
      const u32 stride = axis + 1 == Config::rank ? 1 : launch_.axes[axis].plane_stride;
      return axis < 2 ? 0 : indices.at[axis] * stride;
    }));
  }

  // For the indices of a window: its elements of x, or at least 1.
  HIPDNN_INLINE float elements_in(const Point& indices) const {
    const Point sides = Point::of([&](int axis) {
      if (is_unpooled(axis)) return 1;
      const int start = indices.at[axis] * shape(axis).stride - shape(axis).padding;
      const int size =
          Config::is_forward ? launch_.axes[axis].source_size : launch_.axes[axis].size;
      return reduce::taps_inside(start, shape(axis).extent(), shape(axis).dilation, size);
    });
    return float(sides.volume());
  }

 private:
  static HIPDNN_INLINE constexpr bool is_unpooled(int axis) { return Config::unpooled >> axis & 1; }

  // Between a place in the source and its word's point in that box.
  static HIPDNN_INLINE Point word_of(const Point& place) {
    return Point::of([&](int axis) {
      return (place.at[axis] + shape(axis).lead() * shape(axis).word) / shape(axis).word;
    });
  }
  static HIPDNN_INLINE Point start_of(const Point& word) {
    return Point::of(
        [&](int axis) { return (word.at[axis] - shape(axis).lead()) * shape(axis).word; });
  }

  template <class Code>
  static HIPDNN_INLINE Code* address(Code* from, const PoolTileLaunch::Tensor& tensor,
                                     const Point& point) {
    return from + Point::sum([&](int axis) {
             return point.at[axis] * (axis == kPackAxis ? 1 : tensor.strides[axis]);
           });
  }

  HIPDNN_INLINE bool is_aligned() const { return kWord == 1 || launch_.is_aligned; }
  // The lanes of each pack that lie inside the result.
  HIPDNN_INLINE int lanes() const {
    const int rest = launch_.axes[kPackAxis].size - in_result({}).at[kPackAxis];
    return Config::has_whole_packs ? Config::width : lesser(Config::width, rest);
  }

  const PoolTileLaunch& launch_;
  Point numbers_;  // of the tile, on each axis
};

}  // namespace hipdnn::gpu
