// The devices for pooling and block scales: see common/reduce/output_pack.h. A thread takes one
// output pack.
#pragma once

#include "gpu/reduce/device.h"

namespace hipdnn::gpu {

// For any layout and size.
class GatherDevice : public ReduceDevice {
 public:
  using Index = i64;
  static constexpr int kRank = Config::rank;
  static constexpr bool kHasWholePacks = false, kIsContiguous = false,
                        kMayDilate = Config::is_dilated;

  HIPDNN_INLINE explicit GatherDevice(const ReduceLaunch& launch) : ReduceDevice(launch, false) {}

  static HIPDNN_INLINE constexpr reduce::Pooling pooling() {
    return reduce::Pooling(Config::pooling);
  }
  static HIPDNN_INLINE constexpr int pack_axis() { return Config::pack_axis; }
  static HIPDNN_INLINE constexpr bool is_known_unpooled(int axis) {
    return Config::unpooled >> axis & 1;
  }
};

// For tensors that are contiguous along the packs, aligned, and have fewer than 2^31 elements.
class ContiguousGatherDevice : public GatherDevice {
 public:
  using Index = int;
  static constexpr bool kHasWholePacks = Config::has_whole_packs, kIsContiguous = true;

  using GatherDevice::GatherDevice;

  // With whole packs, a tap is padding for all lanes or for none.
  static HIPDNN_INLINE Value between(int first, int end, const Value& inside,
                                     const Value& outside) {
    return kHasWholePacks ? (end > 0 ? inside : outside)
                          : GatherDevice::between(first, end, inside, outside);
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE Value read(const reduce::Lanes& lanes) const {
    constexpr DataType kType = type<kRole>();
    using Code = Unsigned<bits_of(kType)>;
    const Code* const data = static_cast<const Code*>(args_.tensors[kRole].data);
    if constexpr (kHasWholePacks) {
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

  template <reduce::Role kRole>
  HIPDNN_INLINE void write(const reduce::Lanes& lanes, const Value& value) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (kHasWholePacks) {
      using Code = Unsigned<bits_of(kType)>;
      Code* const to = static_cast<Code*>(args_.tensors[kRole].data) + lanes.offset;
      *reinterpret_cast<Words<Code, kWidth>*>(to) =
          encoded<kType>(bits_as<Values<Real, kWidth>>(value));
    } else {
      GatherDevice::write<kRole>(lanes, value);
    }
  }
};

}  // namespace hipdnn::gpu
