// The CPU's packs for the routines of common/reduce, in any type and layout. Those that need
// converting or gathering go through a staging buffer. One thread does a whole split.
#pragma once

#include "common/elementary.h"
#include "common/reduce/routines.h"
#include "cpu/convert.h"
#include "cpu/epilogue.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Enough independent sums to hide the latency of an addition.
constexpr int kPackVectors = 4;

template <class T>
constexpr int kPackLanes = kPackVectors * kLanes<T>;

// Fills a pack's worth of `to`: the lanes with element(offset), and the rest with 0.
template <int kWidth, class To, class Element>
HIPDNN_INLINE void gather(To* __restrict to, const reduce::Lanes lanes, const Element& element) {
  __builtin_memset(to, 0, kWidth * sizeof(To));
  const int count = lanes.end - lanes.first;
  if (lanes.step == 1 && lanes.stride == 1) {
    for (int k = 0; k < count; ++k) to[lanes.first + k] = To(element(lanes.offset + k));
  } else if (lanes.step == 1 && lanes.stride == 2) {
    for (int k = 0; k < count; ++k) to[lanes.first + k] = To(element(lanes.offset + 2ll * k));
  } else {
    i64 offset = lanes.offset;
    for (int lane = lanes.first; lane < lanes.end; lane += lanes.step, offset += lanes.stride) {
      to[lane] = To(element(offset));
    }
  }
}

// GCC 12 would compare `first` and `end` as one word through the stack, and stall on every pack.
template <class T>
HIPDNN_INLINE bool is_whole_pack(const reduce::Lanes& lanes) {
  return lanes.stride == 1 && lanes.step == 1 && lanes.end - lanes.first == kPackLanes<T>;
}

template <class T>
__attribute__((noinline)) T read_any(const reduce::Buffer& tensor, i64 offset) {
  return load_any<T>(tensor.data, tensor.type, offset);
}

__attribute__((noinline)) inline void widen_pack(float* to, const u16* from, DataType type) {
  with_16_bits(type, [=](auto widen, auto) {
    for (int c = 0; c < kPackLanes<float>; c += kLanes<float>) store(to + c, widen(from + c));
  });
}

// Narrow floats are gathered as codes, and then converted a vector at a time.
HIPDNN_INLINE bool stage_narrow(float* to, const reduce::Buffer& tensor,
                                const reduce::Lanes& lanes) {
  constexpr int kWidth = kPackLanes<float>;
  const DataType type = tensor.type;
  if (bits_of(type) == 16) {
    u16 codes[kWidth];
    u16* const data = static_cast<u16*>(tensor.data);
    gather<kWidth>(codes, lanes, [=](i64 offset) { return data[offset]; });
    widen_pack(to, codes, type);
    return true;
  }
  if (bits_of(type) > 8 || is_integer(type) || type == DataType::FP8_E8M0) return false;

  u8 codes[kWidth];
  const u8* const data = static_cast<const u8*>(tensor.data);
  if (bits_of(type) == 8) {
    gather<kWidth>(codes, lanes, [=](i64 offset) { return data[offset]; });
  } else {
    gather<kWidth>(codes, lanes, [=](i64 offset) { return load_code(data, type, offset); });
  }
  for (int c = 0; c < kWidth; c += kLanes<float>) {
    store(to + c, decode_lanes(load_codes(codes + c), any_format_of(type)));
  }
  return true;
}

// Makes a pack in memory of any lanes of any tensor.
template <class T>
__attribute__((noinline)) void stage_pack(T* to, const reduce::Buffer& tensor, i64 offset,
                                          i64 stride, int first, int end, int step) {
  const reduce::Lanes lanes{offset, stride, first, end, step};
  const auto from = [&](const auto* data) {
    gather<kPackLanes<T>>(to, lanes, [=](i64 offset) { return data[offset]; });
  };
  if (tensor.type == DataType::INT32) return from(static_cast<const int*>(tensor.data));
  if constexpr (std::is_floating_point_v<T>) {
    if (tensor.type == kTypeOf<T>) return from(static_cast<const T*>(tensor.data));
  }
  if constexpr (std::is_same_v<T, float>) {
    if (stage_narrow(to, tensor, lanes)) return;
  }
  gather<kPackLanes<T>>(to, lanes, [&](i64 offset) { return read_any<T>(tensor, offset); });
}

template <class T>
__attribute__((noinline)) void scatter(const reduce::Buffer& tensor, i64 offset, i64 stride,
                                       const T* from, int count) {
  if (tensor.type == DataType::FLOAT) {
    for (int c = 0; c < count; ++c) static_cast<float*>(tensor.data)[offset + c * stride] = from[c];
  } else {
    for (int c = 0; c < count; ++c)
      store_any(tensor.data, tensor.type, offset + c * stride, from[c]);
  }
}

// Collects packs of the main result, so that the epilogue gets many at a time.
template <class T>
class ResultBuffer {
 public:
  explicit ResultBuffer(const EpilogueArgs& epilogue) : epilogue_(epilogue) {}

  // Room for a pack that has `count` columns from `column` on. The packs of a row run from the
  // column `left` for `width` columns.
  HIPDNN_INLINE T* append(i64 row, i64 column, int count, i64 left, i64 width) {
    const i64 index = row * width + (column - left);
    if (index != first_ + size_ || left != left_ || size_ > kCapacity - kPackLanes<T>)
        [[unlikely]] {
      flush();
      first_ = index, left_ = left, width_ = width;
    }
    size_ += count;
    return values_ + (size_ - count);
  }

  // In up to three tiles: the end of a row, whole rows, and the start of another.
  __attribute__((noinline)) void flush() {
    for (i64 done = 0; done < size_;) {
      const i64 row = (first_ + done) / width_, column = (first_ + done) % width_;
      const i64 columns = lesser(width_ - column, size_ - done);
      const i64 rows = columns == width_ ? (size_ - done) / width_ : 1;
      store_result(epilogue_, {row, left_ + column, rows, columns}, values_ + done, width_);
      done += rows * columns;
    }
    size_ = 0;
  }

 private:
  static constexpr int kCapacity = 8192 / sizeof(T);

  const EpilogueArgs& epilogue_;
  i64 first_ = 0, size_ = 0, left_ = -1, width_ = 1;
  alignas(kCacheLineBytes) T values_[kCapacity];
};

template <class T>
class StagedDevice {
 public:
  using Real = T;
  using Index = i64;
  using Value = reduce::Pack<Vector<T>, kPackVectors>;
  static constexpr int kWidth = kPackLanes<T>, kLevels = 3, kRank = kMaxAxes;
  static constexpr bool kHasWholePacks = false, kIsContiguous = false, kMayDilate = true;

  // `columns` is the main result's.
  StagedDevice(const reduce::Args& args, i64 columns)
      : args_(args), across_(args.grouping.across), columns_(columns), result_(args.epilogue) {}
  ~StagedDevice() { result_.flush(); }

  static HIPDNN_INLINE Value broadcast(T value) {
    Value result;
    for (Vector<T>& part : result.at) part = HIPDNN_CPU_ISA::broadcast(value);
    return result;
  }
  static HIPDNN_INLINE T first_lane(const Value& value) { return value.at[0][0]; }
  static HIPDNN_INLINE Value lane_numbers() {
    Value result;
    for (int v = 0; v < kPackVectors; ++v) {
      result.at[v] = HIPDNN_CPU_ISA::lane_numbers<T>() + T(v * kLanes<T>);
    }
    return result;
  }

  static HIPDNN_INLINE Value between(int first, int end, const Value& inside,
                                     const Value& outside) {
    if (first == 0 && end == kWidth) return inside;
    const T low = first, high = end;
    return each([=](auto lane, auto a, auto b) { return ((lane >= low) & (lane < high)) ? a : b; },
                lane_numbers(), inside, outside);
  }

  // Applies f to each lane, or just once if they all belong to one group.
  template <class F>
  HIPDNN_INLINE Value for_each_group(const Value& value, F f) {
    return across_ ? for_each_lane(value, f) : broadcast(f(value.at[0][0]));
  }
  HIPDNN_INLINE Value sqrt(const Value& value) {
    return for_each_group(value, [](T x) { return T(__builtin_sqrt(x)); });
  }
  static HIPDNN_INLINE Value exp(const Value& value) {
    return each([](auto x) { return Elementary<T, Vector<T>, Vector<BitsOf<T>>>::exp(x); }, value);
  }
  HIPDNN_INLINE Value exp2(const Value& value) {
    return for_each_lane(value, [](T x) { return T(__builtin_exp2(x)); });
  }

  HIPDNN_INLINE reduce::Stage stage() const { return args_.stage; }
  HIPDNN_INLINE reduce::ReduceOp op() const { return args_.op; }
  HIPDNN_INLINE bool is_centered() const { return args_.is_centered; }
  HIPDNN_INLINE reduce::Pooling pooling() const { return args_.pooling; }
  HIPDNN_INLINE int pack_axis() const { return args_.windowing.pack_axis; }
  static constexpr bool is_known_unpooled(int) { return false; }

  template <reduce::Role kRole>
  HIPDNN_INLINE DataType type() const {
    return args_.tensors[kRole].type;
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE bool has() const {
    return type<kRole>() != DataType::UNSET;
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE Value read(const reduce::Lanes& lanes) {
    const reduce::Buffer& tensor = args_.tensors[kRole];
    const T* from = staged_;
    if (tensor.type == kNative && is_whole_pack<T>(lanes)) [[likely]] {
      from = static_cast<const T*>(tensor.data) + lanes.offset;
    } else if (kNative == DataType::FLOAT && is_whole_pack<T>(lanes) &&
               bits_of(tensor.type) == 16) {
      widen_pack(reinterpret_cast<float*>(staged_),
                 static_cast<const u16*>(tensor.data) + lanes.offset, tensor.type);
    } else if (lanes.first >= lanes.end) {
      return {};
    } else {
      stage_pack(staged_, tensor, lanes.offset, lanes.stride, lanes.first, lanes.end, lanes.step);
    }
    return load_pack(from);
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE Value read_one(i64 offset) const {
    const reduce::Buffer& tensor = args_.tensors[kRole];
    return broadcast(tensor.type == kNative ? static_cast<const T*>(tensor.data)[offset]
                                            : read_any<T>(tensor, offset));
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE void write(const reduce::Lanes& lanes, const Value& value) {
    store_pack(staged_, value);
    scatter(args_.tensors[kRole], lanes.offset, lanes.stride, staged_, lanes.end);
  }

  HIPDNN_INLINE Value read_real(T* from, int count) {
    if (count < kWidth) stage_pack(staged_, {from, 0, kNative}, 0, 1, 0, count, 1);
    return load_pack(count < kWidth ? staged_ : from);
  }
  HIPDNN_INLINE void write_real(T* to, int count, const Value& value) {
    store_pack(staged_, value);
    __builtin_memcpy(to, staged_, count * sizeof(T));
  }

  static constexpr int member() { return 0; }
  static constexpr int team() { return 1; }
  HIPDNN_INLINE bool is_across() const { return across_; }

  template <class Combine>
  static HIPDNN_INLINE Value reduce_lanes(Combine combine, const Value& value) {
    Vector<T> total = value.at[0];
    for (int v = 1; v < kPackVectors; ++v) total = combine(total, value.at[v]);
    return broadcast(reduce(total, combine));
  }
  template <class Combine, class Totals>
  static HIPDNN_INLINE Totals reduce_team(Combine, const Totals& totals) {
    return totals;
  }

  static HIPDNN_INLINE bool any(const Value& value) {
    using Bits = Vector<BitsOf<T>>;
    Bits found{};
    for (const Vector<T>& part : value.at) found |= Bits(part);
    return reduce(found << 1, [](auto a, auto b) { return a | b; }) != 0;  // without the sign
  }
  static constexpr bool any_team(bool own) { return own; }

  HIPDNN_INLINE bool has_result() const { return args_.epilogue.program; }
  HIPDNN_INLINE void emit(i64 row, i64 column, int count, const Value& value) {
    store_pack(
        result_.append(row, column, count, across_ ? column : left_, across_ ? count : columns_),
        value);
  }
  // Says that the next packs, of this row and perhaps of those after it, fill only these columns.
  HIPDNN_INLINE void expect_columns(i64 left, i64 count) { left_ = left, columns_ = count; }

 protected:
  const reduce::Args& args_;

 private:
  static constexpr DataType kNative = std::is_integral_v<T> ? DataType::INT64 : kTypeOf<T>;

  static HIPDNN_INLINE Value load_pack(const T* from) {
    Value value;
    for (int v = 0; v < kPackVectors; ++v) value.at[v] = load(from + v * kLanes<T>);
    return value;
  }
  static HIPDNN_INLINE void store_pack(T* to, const Value& value) {
    HIPDNN_UNROLL
    for (int v = 0; v < kPackVectors; ++v) store(to + v * kLanes<T>, value.at[v]);
  }

  template <class F>
  HIPDNN_INLINE Value for_each_lane(const Value& value, F f) {
    store_pack(staged_, value);
    _Pragma("GCC unroll 1") for (T& lane : staged_) lane = f(lane);
    return load_pack(staged_);
  }

  const bool across_;
  i64 left_ = 0, columns_;
  alignas(kCacheLineBytes) T staged_[kWidth];
  ResultBuffer<T> result_;
};

// Runs units first..end - 1: see ReduceKernels. Split matters only if the routine reduces groups.
template <reduce::Routine kRoutine, class Device, class Split = reduce::Split<Device>>
__attribute__((flatten, noinline)) void run_units(const reduce::Args& args, i64 first, i64 end) {
  if constexpr (reduces_groups(kRoutine)) {
    Device device(args, args.grouping.group_size);
    i64 tile = first % args.grouping.tiles, split_index = first / args.grouping.tiles;
    for (i64 unit = first; unit < end; ++unit) {
      reduce::perform<kRoutine>(Split(args, device, tile, split_index));
      if (++tile == args.grouping.tiles) tile = 0, ++split_index;
    }
  } else {
    Device device(args, args.axes[args.windowing.pack_axis].size);
    for (i64 unit = first; unit < end; ++unit)
      reduce::perform<kRoutine>(reduce::OutputPack<Device>(args, device, unit));
  }
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
