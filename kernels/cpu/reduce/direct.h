// The CPU's packs for the usual tensors, which are FLOAT or 16-bit floats, and contiguous along the
// packs. They move straight between memory and registers, so the inner loops make no calls and
// hardly any checks.
#pragma once

#include "common/elementary.h"
#include "common/pointwise.h"
#include "common/reduce/split.h"
#include "cpu/partial.h"
#include "cpu/reduce/device.h"
#include "cpu/reduce/kernels.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

using FloatPack = StagedDevice<float>::Value;

// The lanes of vector v that are among a pack's first `count`.
HIPDNN_INLINE int lanes_in(int v, int count) {
  return clamped(count - v * kLanes<float>, 0, kLanes<float>);
}

template <bool kWhole, class Element>
HIPDNN_INLINE FloatPack load_floats(const Element* from, int count) {
  FloatPack value;
  HIPDNN_UNROLL
  for (int v = 0; v < kPackVectors; ++v, from += kLanes<float>) {
    value.at[v] = __builtin_convertvector(
        kWhole ? load(from) : load_first<kLanes<float>>(from, lanes_in(v, count)), Vector<float>);
  }
  return value;
}

template <bool kWhole>
HIPDNN_INLINE void store_floats(float* to, const FloatPack& value, int count) {
  HIPDNN_UNROLL
  for (int v = 0; v < kPackVectors; ++v, to += kLanes<float>) {
    kWhole ? store(to, value.at[v]) : store_first(to, value.at[v], lanes_in(v, count));
  }
}

// These two copy the first `count` 16-bit codes of a pack. With masks, the pack stays in registers.
constexpr bool kMasksCodes = kVectorBytes == 64;

HIPDNN_INLINE void copy_to_pack(u16* pack, const u16* from, int count) {
  if (!kMasksCodes) return void(__builtin_memcpy(pack, from, count * sizeof(u16)));
  HIPDNN_UNROLL
  for (int v = 0, c = 0; v < kPackVectors; ++v, c += kLanes<float>)
    store(pack + c, load_first<kLanes<float>>(from + c, lanes_in(v, count)));
}

HIPDNN_INLINE void copy_from_pack(u16* to, const u16* pack, int count) {
  if (!kMasksCodes) return void(__builtin_memcpy(to, pack, count * sizeof(u16)));
  HIPDNN_UNROLL
  for (int v = 0, c = 0; v < kPackVectors; ++v, c += kLanes<float>)
    store_first(to + c, load<u16, kLanes<float>>(pack + c), lanes_in(v, count));
}

// How far ahead a stream of packs is prefetched, in elements.
constexpr i64 kElementsAhead = kStreamAheadBytes / sizeof(float);

// It also prefetches the pack that lies `ahead` elements on, if kStreams.
template <bool kWhole, bool kStreams>
HIPDNN_INLINE FloatPack load_widened(const reduce::Buffer& tensor, i64 offset, int count,
                                     i64 ahead = kElementsAhead) {
  if (tensor.type == DataType::FLOAT) {
    const float* const from = static_cast<const float*>(tensor.data) + offset;
    if (kStreams) prefetch_ahead(from, kPackLanes<float>, ahead);
    return load_floats<kWhole>(from, count);
  }
  const u16* from = static_cast<const u16*>(tensor.data) + offset;
  if (kStreams) prefetch_ahead(from, kPackLanes<float>, ahead);
  u16 padded[kPackLanes<float>] = {};
  if (!kWhole) copy_to_pack(padded, from, count), from = padded;
  FloatPack value;
  with_16_bits(tensor.type, [&](auto widen, auto) HIPDNN_INLINE_LAMBDA {
    for (int v = 0; v < kPackVectors; ++v) value.at[v] = widen(from + v * kLanes<float>);
  });
  return value;
}

// The main result, if it is only stored, with contiguous columns. Otherwise `data` is null.
struct StoredResult {
  HIPDNN_INLINE explicit StoredResult(const EpilogueArgs& args)
      : type(args.instruction_count == 2 ? args.program[0].type : DataType::UNSET),
        data(is_direct_type(type) && args.tensors[0].strides[0] == 1 ? args.tensors[0].data
                                                                     : nullptr) {}

  template <bool kWhole>
  HIPDNN_INLINE void store(i64 offset, const FloatPack& value, int count,
                           i64 ahead = kElementsAhead) const {
    if (type == DataType::FLOAT) {
      prefetch_ahead(static_cast<float*>(data) + offset, kPackLanes<float>, ahead);
      return store_floats<kWhole>(static_cast<float*>(data) + offset, value, count);
    }
    prefetch_ahead(static_cast<u16*>(data) + offset, kPackLanes<float>, ahead);
    u16 padded[kPackLanes<float>];
    u16* const to = kWhole ? static_cast<u16*>(data) + offset : padded;
    with_16_bits(type, [&](auto, auto narrow) HIPDNN_INLINE_LAMBDA {
      for (int v = 0; v < kPackVectors; ++v) narrow(to + v * kLanes<float>, value.at[v]);
    });
    if (!kWhole) copy_from_pack(static_cast<u16*>(data) + offset, padded, count);
  }

  const DataType type;
  void* const data;
};

HIPDNN_INLINE i64 result_offset(const EpilogueArgs& args, i64 row, i64 column) {
  i64 offset = 0;
  args.advance(&offset, 1, row, args.column_axes, args.axes);
  args.advance(&offset, 1, column, 0, args.column_axes);
  return offset;
}

// Only the routines of row norms may leave out the mean.
template <bool kAcross, bool kNormalizesRows>
struct DirectDevice : StagedDevice<float> {
  using StagedDevice::StagedDevice;

  static constexpr bool is_across() { return kAcross; }
  HIPDNN_INLINE bool is_centered() const { return !kNormalizesRows || args_.is_centered; }
  // Merges are little work, and are left to StagedDevice. That spares compiling them again.
  HIPDNN_INLINE reduce::Stage stage() const {
    if (merges(args_.stage)) __builtin_unreachable();
    return args_.stage;
  }
  static HIPDNN_INLINE Value sqrt(const Value& value) {
    using Math = Elementary<float, Vector<float>, Vector<u32>>;
    return kAcross ? each([](auto x) { return Math::sqrt(x); }, value)
                   : broadcast(__builtin_sqrtf(value.at[0][0]));
  }
};

template <class Device>
class DirectSplit : public reduce::Split<Device> {
  using Base = reduce::Split<Device>;
  static constexpr bool kAcross = Device::is_across();
  static constexpr int kWidth = kPackLanes<float>;

 public:
  template <bool kIsWhole>
  struct Place {
    static constexpr bool kWhole = kIsWhole;

    const reduce::Offsets& line;
    i64 position;
    int count;
    i64 ahead = kElementsAhead;  // where to prefetch x and dy
  };

  using Base::args, Base::Base, Base::device, Base::load;

  HIPDNN_INLINE DirectSplit sample() const {
    DirectSplit sample = *this;
    sample.end_ = this->begin_ + ceil_div<i64>(this->end_ - this->begin_, reduce::kMostSampleRatio);
    return sample;
  }

  HIPDNN_INLINE const DirectSplit& for_retry() const { return *this; }

  // Eight packs at a time are summed in registers, as the first level of the cascade.
  template <class Combine, class Terms>
  HIPDNN_INLINE auto reduce_elements(Combine combine, float identity, Terms terms) const {
    using Totals = decltype(terms(Place<true>{this->origin_}));
    const FloatPack neutral = Base::broadcast(identity);
    reduce::Cascade<Totals, Combine, 2> cascade(neutral);
    for_each_line([&](const reduce::Offsets& line, i64, i64 first, i64 end) HIPDNN_INLINE_LAMBDA {
      for (; first < end; first += 8) {
        Totals totals;
        for (FloatPack& total : totals.at) total = neutral;
        for_steps(line, first, lesser(first + 8, end), [&](const auto& place) HIPDNN_INLINE_LAMBDA {
          const auto add = [&](const FloatPack& total, const FloatPack& term) {
            return each(
                combine, total,
                kAcross || place.kWhole ? term : device.between(0, place.count, term, neutral));
          };
          totals = each(add, totals, terms(place));
        });
        cascade.add(totals);
      }
    });
    return each(
        [&](const FloatPack& total) {
          return kAcross ? total : device.reduce_lanes(combine, total);
        },
        cascade.totals());
  }

  template <reduce::Role kRole, bool kWhole>
  HIPDNN_INLINE FloatPack load(const Place<kWhole>& place) const {
    const i64 stride = kAcross ? args.axes[0].strides[kRole] : 1;
    // Across groups, the hardware follows packs only if they are neighbours.
    constexpr bool kStreams = kRole == reduce::kX || kRole == reduce::kDy;
    return load_widened<kWhole, kStreams>(
        args.tensors[kRole], place.line.of[kRole] + place.position * stride, place.count,
        kAcross ? (stride > kWidth ? kRowsAhead * stride : 0) : place.ahead);
  }

  template <class Result>
  HIPDNN_INLINE void emit(Result result) const {
    const EpilogueArgs& epilogue = args.epilogue;
    const StoredResult stored(epilogue);
    const bool stores = stored.data && (kAcross ? epilogue.column_axes == 1 && epilogue.axes <= 2
                                                : epilogue.sizes[0] >= args.axes[0].size &&
                                                      epilogue.sizes[0] % args.axes[0].size == 0);
    // A long row is read again from the cache, which leaves time to fetch the next.
    const i64 ahead =
        greater(this->grouping_.reduced_axes == 1 ? args.axes[0].size : 0, kElementsAhead);
    for_each_line([&](const reduce::Offsets& line, i64 index, i64 first,
                      i64 end) HIPDNN_INLINE_LAMBDA {
      if (!stores) {
        if (this->grouping_.split_steps == this->grouping_.line_steps)
          device.expect_columns(index, args.axes[0].size);
        return for_steps(line, first, end, [&](const auto& place) HIPDNN_INLINE_LAMBDA {
          this->emit_at(index + place.position, place.count, result(place));
        });
      }
      const i64 start = kAcross ? result_offset(epilogue, index, this->group_)
                                : result_offset(epilogue, this->group_, index);
      const i64 stride = kAcross ? epilogue.tensors[0].strides[1] : 1;
      for_steps(
          line, first, end, [&]<bool kWhole>(const Place<kWhole>& place) HIPDNN_INLINE_LAMBDA {
            Place<kWhole> at = place;
            at.ahead = ahead;
            stored.store<kWhole>(start + place.position * stride, result(at), place.count,
                                 kAcross && stride > kWidth ? kRowsAhead * stride : kElementsAhead);
          });
    });
  }

  // Calls visit(place) for each pack of a split that is one whole line.
  template <class Visit>
  HIPDNN_INLINE void for_each_in_row(Visit visit) const {
    for_steps(this->origin_, 0, this->grouping_.steps, visit);
  }

 private:
  // Calls visit(the line's offsets, the index of its start, its first step, the end of its steps).
  template <class Visit>
  HIPDNN_INLINE void for_each_line(Visit visit) const {
    const i64 line_steps = this->grouping_.line_steps;
    for (i64 line = this->line_of(this->begin_); line * line_steps < this->end_; ++line) {
      const i64 start = line * line_steps;
      visit(this->start_of(line).line, line * args.axes[0].size, greater(this->begin_ - start, 0ll),
            lesser(this->end_ - start, line_steps));
    }
  }

  template <class Visit>
  HIPDNN_INLINE void for_steps(const reduce::Offsets& line, i64 step, i64 end, Visit visit) const {
    constexpr int kStep = kAcross ? 1 : kWidth;
    const int rest = kAcross ? this->groups_ : int(args.axes[0].size % kWidth);
    const i64 whole_end =
        kAcross ? (rest == kWidth ? end : 0) : lesser(end, args.axes[0].size / kWidth);
    _Pragma("GCC unroll 1") for (; step < whole_end; ++step)
        visit(Place<true>{line, step * kStep, kWidth});
    _Pragma("GCC unroll 1") for (; step < end; ++step)
        visit(Place<false>{line, step * kStep, rest});
  }
};

// For undilated pooling of [N, C, H, W] and its gradient, with packs along C or W. An index is
// INT32.
template <bool kChannelsLast>
class DirectPoolDevice : public StagedDevice<float> {
 public:
  static constexpr int kRank = 4;
  static constexpr bool kIsContiguous = true, kMayDilate = false;

  DirectPoolDevice(const reduce::Args& args, i64 columns)
      : StagedDevice(args, columns), stored_(args.epilogue) {}

  static constexpr int pack_axis() { return kMaxAxes - (kChannelsLast ? 3 : 1); }
  static constexpr bool is_known_unpooled(int axis) { return axis < kMaxAxes - 2; }

  template <reduce::Role kRole>
  HIPDNN_INLINE Value read(const reduce::Lanes& lanes) {
    if constexpr (kChannelsLast) {
      if (lanes.end == 0) return {};
      return lanes.end == kWidth ? load<kRole, true>(lanes.offset, kWidth)
                                 : load<kRole, false>(lanes.offset, lanes.end);
    } else {
      if (kRole == reduce::kX || lanes.step != 2 || lanes.first > 1)
        return StagedDevice::read<kRole>(lanes);
      return interleave_zeros(load<kRole, false>(lanes.offset, (lanes.end - lanes.first + 1) / 2),
                              lanes.first);
    }
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE void write(const reduce::Lanes& lanes, const Value& value) {
    int* const to = static_cast<int*>(args_.tensors[kRole].data) + lanes.offset;
    for (int v = 0; v < kPackVectors; ++v) {
      store_first(to + v * kLanes<int>, __builtin_convertvector(value.at[v], Vector<int>),
                  lanes_in(v, lanes.end));
    }
  }

  HIPDNN_INLINE void emit(i64 row, i64 column, int count, const Value& value) {
    if (!stored_.data) return StagedDevice::emit(row, column, count, value);
    const i64 offset = result_offset(args_.epilogue, row, column);
    count == kWidth ? stored_.store<true>(offset, value, count)
                    : stored_.store<false>(offset, value, count);
  }

 private:
  template <reduce::Role kRole, bool kWhole>
  HIPDNN_INLINE Value load(i64 offset, int count) const {
    const reduce::Buffer& tensor = args_.tensors[kRole];
    if (kRole != reduce::kIndex) return load_widened<kWhole, true>(tensor, offset, count);
    const int* const from = static_cast<const int*>(tensor.data) + offset;
    prefetch_ahead(from, kWidth);
    return load_floats<kWhole>(from, count);
  }

  // Puts the first half of the lanes in every other lane, from lane 0 or 1 on.
  static HIPDNN_INLINE Value interleave_zeros(const Value& half, int first) {
    constexpr std::make_integer_sequence<int, kLanes<float>> kAll;
    Value value;
    for (int v = 0; v < kPackVectors / 2; ++v) {
      const Vector<float> even = first == 0 ? half.at[v] : Vector<float>{},
                          odd = first == 0 ? Vector<float>{} : half.at[v];
      value.at[2 * v] = interleave<kLanes<float>, 1, 0>(even, odd, kAll);
      value.at[2 * v + 1] = interleave<kLanes<float>, 1, 1>(even, odd, kAll);
    }
    return value;
  }

  const StoredResult stored_;
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
