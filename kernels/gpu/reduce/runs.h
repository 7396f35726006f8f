// The devices of the routines that work in runs: see common/reduce/run.h. A thread takes one run.
#pragma once

#include "gpu/reduce/device.h"

namespace hipdnn::gpu {

// For any layout and size.
class RunDevice : public SweepDevice {
 public:
  using Index = i64;
  static constexpr int kRank = Config::rank;
  static constexpr bool kHasWholeRuns = false, kIsContiguous = false,
                        kMayDilate = Config::is_dilated;

  HIPDNN_INLINE explicit RunDevice(const SweepLaunch& launch) : SweepDevice(launch, false) {}

  static HIPDNN_INLINE constexpr sweep::Pooling pooling() {
    return sweep::Pooling(Config::pooling);
  }
  static HIPDNN_INLINE constexpr int pack_axis() { return Config::pack_axis; }
  static HIPDNN_INLINE constexpr bool is_known_unpooled(int axis) {
    return Config::unpooled >> axis & 1;
  }
};

// For tensors that are contiguous along the packs, aligned, and have fewer than 2^31 elements.
class PlainRunDevice : public RunDevice {
 public:
  using Index = int;
  static constexpr bool kHasWholeRuns = Config::has_whole_runs, kIsContiguous = true;

  using RunDevice::RunDevice;

  // A whole run has all of its lanes or none.
  static HIPDNN_INLINE Value between(int first, int end, const Value& inside,
                                     const Value& outside) {
    return kHasWholeRuns ? (end > 0 ? inside : outside)
                         : RunDevice::between(first, end, inside, outside);
  }

  template <sweep::Role kRole>
  HIPDNN_INLINE Value read(const sweep::Lanes& lanes) const {
    constexpr DataType kType = type<kRole>();
    using Code = Unsigned<bits_of(kType)>;
    const Code* const data = static_cast<const Code*>(args_.tensors[kRole].data);
    if constexpr (kHasWholeRuns) {
      using Whole = Words<Code, kWidth>;
      const Whole words =
          *reinterpret_cast<const Whole*>(data + (lanes.end > 0 ? int(lanes.offset) : 0));
      return between(0, lanes.end, value_of_words<kType>(words), {});
    } else {
      return make([&](int lane) {
        const u32 distance = lane - lanes.first, step = lanes.step;
        const bool is_read = lane >= lanes.first && lane < lanes.end && distance % step == 0;
        const int offset = int(lanes.offset) + int(distance / step) * int(lanes.stride);
        return is_read ? Real(held_value<kType>(data[offset])) : 0;
      });
    }
  }

  template <sweep::Role kRole>
  HIPDNN_INLINE void write(const sweep::Lanes& lanes, const Value& value) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (kHasWholeRuns) {
      using Code = Unsigned<bits_of(kType)>;
      Code* const to = static_cast<Code*>(args_.tensors[kRole].data) + lanes.offset;
      *reinterpret_cast<Words<Code, kWidth>*>(to) =
          encoded<kType>(bits_as<Values<Real, kWidth>>(value));
    } else {
      RunDevice::write<kRole>(lanes, value);
    }
  }
};

}  // namespace hipdnn::gpu
