// A split whose threads load their packs in batches. Pack k of a thread's batch lies k teams past
// the first, so neighbouring threads load neighbouring packs.
//
// With Config::holds_rows, one batch is the whole group. It is loaded once and stays in registers.
// With Config::flattens_planes, several neighbouring groups are one channel: see
// engines/gpu/reduce/flat_planes.hpp.
#pragma once

#include "common/reduce/split.h"
#include "gpu/reduce/batch.h"
#include "gpu/reduce/device.h"

namespace hipdnn::gpu {

template <reduce::Role kRole>
using ViewOf = BatchView<Unsigned<bits_of(ReduceDevice::type<kRole>())>>;

// Every tensor that a routine may read at a place. The compiler drops the loads that it does not
// use.
struct Batch {
  BatchPlaces places;
  ViewOf<reduce::kX>::Batch x;
  ViewOf<reduce::kDy>::Batch dy;
  ViewOf<reduce::kScale>::Batch scale;
  ViewOf<reduce::kBias>::Batch bias;
  ViewOf<reduce::kMean>::Batch mean;
  ViewOf<reduce::kInvVariance>::Batch inv_variance;

  template <reduce::Role kRole>
  HIPDNN_INLINE const auto& of() const {
    if constexpr (kRole == reduce::kX) return x;
    if constexpr (kRole == reduce::kDy) return dy;
    if constexpr (kRole == reduce::kScale) return scale;
    if constexpr (kRole == reduce::kBias) return bias;
    if constexpr (kRole == reduce::kMean) return mean;
    if constexpr (kRole == reduce::kInvVariance) return inv_variance;
  }
};

class BatchedSplit : public reduce::Split<ReduceDevice> {
 public:
  struct Place {
    const Batch& batch;
    int pack;
  };

  using Split::Split;

  // The batch that begins at the team's step `first`.
  HIPDNN_INLINE Batch fetch(u32 first = 0) const {
    const BatchPlaces places = places_at(first);
    using namespace reduce;
    return {places,
            fetch_x(places),
            fetch<kDy>(places),
            fetch<kScale>(places),
            fetch<kBias>(places),
            fetch<kMean>(places),
            fetch<kInvVariance>(places)};
  }
  HIPDNN_INLINE void hold(const Batch& batch) { held_ = &batch; }

  // The first few batches, or of a held row the first pack of each thread.
  HIPDNN_INLINE BatchedSplit sample() const {
    BatchedSplit sample = *this;
    static_assert(Config::depth <= reduce::kMostSampleRatio);
    if (Config::holds_rows) sample.depth_ = 1;
    const u32 batch_steps = (Config::holds_rows ? 1 : Config::depth) * device.team();
    const u32 sampled = Config::holds_rows ? 1
                                           : ceil_div<u32>(ceil_div(steps(), batch_steps),
                                                           reduce::kMostSampleRatio);
    sample.end_ = begin_ + lesser(steps(), sampled * batch_steps);
    return sample;
  }

  // It adds in the same order, but loads one pack at a time, which leaves registers for the scales.
  HIPDNN_INLINE BatchedSplit for_retry() const {
    BatchedSplit retry = *this;
    if (!Config::holds_rows) retry.depth_ = 1;
    return retry;
  }

  HIPDNN_INLINE u32 group_size() const {
    return u32(grouping_.group_size) * (Config::flattens_planes ? plane_size().value : 1);
  }
  HIPDNN_INLINE u32 size() const {
    return Config::holds_rows && depth_ == Config::depth ? group_size() : steps() * kStepElements;
  }

  template <class Combine, class Terms>
  HIPDNN_INLINE auto reduce_elements(Combine combine, Real identity, Terms terms) const {
    const auto combined = [&](const Value& total, const Value& term) {
      return each(combine, total,
                  Config::across ? term : ReduceDevice::reduce_lanes(combine, term));
    };
    decltype(terms(Place{*held_, 0})) totals;
    for (Value& total : totals.at) total = broadcast(identity);
    HIPDNN_NO_UNROLL
    for (u32 index = 0; index < batches(); ++index) {
      const Batch batch = batch_at(index);
      HIPDNN_UNROLL
      for (int k = 0; k < Config::depth; ++k) {
        if (k < depth_ && batch.places.is_inside[k])
          totals = each(combined, totals, terms(Place{batch, k}));
      }
    }
    return device.reduce_team(combine, totals);
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE Value load([[maybe_unused]] const Place& place) const {
    if constexpr (ReduceDevice::has<kRole>() && !ReduceDevice::is_by_value(kRole)) {
      return ReduceDevice::value_of_words<ReduceDevice::type<kRole>()>(
          place.batch.of<kRole>().at[place.pack]);
    } else {
      return device.read_one<kRole>(0);
    }
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE Value load() const {
    if constexpr (Config::holds_rows && (kRole == reduce::kMean || kRole == reduce::kInvVariance)) {
      return load<kRole>(Place{*held_, 0});
    } else if constexpr (Config::flattens_planes) {
      return of_channels([&](u32 channel) {
        return device.read_one<kRole>(channel * args.axes[1].strides[kRole]).at[0];
      });
    } else {
      return Split::load<kRole>();
    }
  }

  HIPDNN_INLINE Value total(reduce::Total which) const {
    if (!Config::flattens_planes) return Split::total(which);
    return of_channels([&](u32 channel) { return channel_plane(which)[channel]; });
  }
  HIPDNN_INLINE void set_partial(int which, const Value& value) const {
    if (!Config::flattens_planes) return Split::set_partial(which, value);
    if (device.member() > 0 || device.is_spare) return;
    HIPDNN_UNROLL
    for (int lane = 0; lane < Config::width; ++lane) {
      const u32 group = u32(group_) + lane;
      const i64 split_index = split_index_ * plane_size().value + plane_size().remainder(group);
      channel_plane(reduce::partial_plane(which, split_index))[plane_size().quotient(group)] =
          value.at[lane];
    }
  }

  // It goes backwards, so that it starts with the batches that are still in the cache.
  template <class Result>
  HIPDNN_INLINE void emit(Result result) const {
    if (device.is_spare) return;
    HIPDNN_NO_UNROLL
    for (u32 index = batches(); index-- > 0;) {
      const Batch batch = batch_at(index);
      Values<Value, Config::depth> values;
      HIPDNN_UNROLL
      for (int k = 0; k < Config::depth; ++k) values.at[k] = result(Place{batch, k});
      finish(batch.places, values);
    }
  }

 private:
  static constexpr u32 kStepElements = Config::across ? 1 : Config::width;

  template <reduce::Role kRole>
  static HIPDNN_INLINE constexpr bool is_in_memory() {
    return (Config::contiguous | Config::repeats) >> kRole & 1 && !ReduceDevice::is_by_value(kRole);
  }

  HIPDNN_INLINE bool is_aligned() const { return Config::width == 1 || device.launch.is_plain; }
  HIPDNN_INLINE u32 steps() const { return u32(end_ - begin_); }
  HIPDNN_INLINE u32 batch_steps() const { return depth_ * device.team(); }
  HIPDNN_INLINE u32 batches() const {
    return Config::holds_rows ? 1 : ceil_div(steps(), batch_steps());
  }

  HIPDNN_INLINE const Divisor& plane_size() const { return device.launch.plane_size; }
  // A plane of the workspace, with one value for each channel.
  HIPDNN_INLINE Real* channel_plane(i64 plane) const {
    return static_cast<Real*>(args.workspace) +
           plane * plane_size().quotient(u32(grouping_.groups));
  }
  // Each lane has f(its channel).
  template <class F>
  HIPDNN_INLINE Value of_channels(F f) const {
    Value value;
    HIPDNN_UNROLL
    for (int lane = 0; lane < Config::width; ++lane)
      value.at[lane] = f(plane_size().quotient(u32(group_) + lesser(lane, groups_ - 1)));
    return value;
  }

  HIPDNN_INLINE BatchPlaces places_at(u32 first) const {
    const u32 end = u32(Config::holds_rows ? grouping_.steps : end_);
    BatchPlaces places;
    HIPDNN_UNROLL
    for (int k = 0; k < Config::depth; ++k) {
      const u32 wanted = first + k * device.team() + device.member();
      places.is_inside[k] = (Config::holds_rows && k + 1 < Config::depth) || wanted < end;
      const u32 step = places.is_inside[k] ? wanted : end - 1;
      const Divisor& line_steps = device.launch.line_steps;
      places.line[k] = Config::across || Config::holds_rows ? 0 : line_steps.quotient(step);
      places.position[k] = (step - places.line[k] * line_steps.value) * kStepElements;
    }
    return places;
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE typename ViewOf<kRole>::Batch fetch(
      [[maybe_unused]] const BatchPlaces& places) const {
    if constexpr (is_in_memory<kRole>()) {
      constexpr bool kRepeats = Config::repeats >> kRole & 1;
      const int stride = Config::across ? int(args.axes[0].strides[kRole]) : !kRepeats;
      using Code = Unsigned<bits_of(ReduceDevice::type<kRole>())>;
      const ViewOf<kRole> view{static_cast<Code*>(args.tensors[kRole].data) + origin_.of[kRole],
                               stride, int(args.axes[1].strides[kRole]), is_aligned()};
      return view.template load<kRepeats>(places);
    } else {
      return {};
    }
  }

  // Runs a pointwise program on a whole batch.
  template <class Program, u32 kRepeats>
  HIPDNN_INLINE auto apply(const EpilogueArgs& own, const BatchPlaces& places,
                           const float* values) const {
    Values<i64, Program::kTensors> origin{};
    if constexpr (Config::across) {
      own.advance(origin.at, Program::kTensors, group_, 0, 1);
    } else {
      own.advance(origin.at, Program::kTensors, group_, own.column_axes, own.axes);
    }
    return Program::apply(BatchRun<Program::kTensors, kRepeats>{own, origin, places, is_aligned()},
                          values);
  }

  HIPDNN_INLINE void finish([[maybe_unused]] const BatchPlaces& places,
                            [[maybe_unused]] const Values<Value, Config::depth>& values) const {
#if defined(HIPDNN_HAS_EPILOGUE)
    if constexpr (Config::batches_epilogue) {
      apply<Program, Config::epilogue_repeats>(args.epilogue, places,
                                               bits_as<Values<float, kBatchLanes>>(values).at);
    } else {
      HIPDNN_UNROLL
      for (int k = 0; k < Config::depth; ++k) {
        const i64 index = places.line[k] * args.axes[0].size + places.position[k];
        if (places.is_inside[k]) emit_at(index, Config::width, values.at[k]);
      }
    }
#endif
  }

  HIPDNN_INLINE ViewOf<reduce::kX>::Batch fetch_x(const BatchPlaces& places) const {
#if defined(HIPDNN_HAS_PROLOGUE)
    BatchPlaces own = places;
    for (bool& is_inside : own.is_inside) is_inside &= !device.is_spare;
    return encoded_batch<ReduceDevice::type<reduce::kX>()>(
        apply<Prologue, Config::prologue_repeats>(device.launch.prologue, own, nullptr));
#else
    return fetch<reduce::kX>(places);
#endif
  }

  // A forward pass fetches a held row's scale and bias late, which spares their registers.
  HIPDNN_INLINE Batch batch_at(u32 index) const {
    if (!Config::holds_rows) return fetch(u32(begin_) + index * batch_steps());
    Batch batch = *held_;
    if (!ReduceDevice::has<reduce::kDy>()) {
      batch.scale = fetch<reduce::kScale>(batch.places);
      batch.bias = fetch<reduce::kBias>(batch.places);
    }
    return batch;
  }

  const Batch* held_ = nullptr;
  int depth_ = Config::depth;  // the packs of a batch that are reduced
};

}  // namespace hipdnn::gpu
