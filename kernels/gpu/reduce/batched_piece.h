// A piece that its team goes through in batches. Pack k of a thread's batch is k teams past the
// first, so neighbouring threads have neighbouring packs.
//
// With Config::holds_rows, one batch is the whole group. It is loaded once and stays in registers.
// With Config::spreads, several neighbouring groups are one channel: see
// engines/gpu/reduce/spread.hpp.
#pragma once

#include "common/reduce/piece.h"
#include "gpu/reduce/batch.h"
#include "gpu/reduce/device.h"

namespace hipdnn::gpu {

template <sweep::Role kRole>
using ViewOf = BatchView<Unsigned<bits_of(SweepDevice::type<kRole>())>>;

// Every tensor that a routine may read at a place. The compiler drops the loads that it does not
// use.
struct Batch {
  BatchPlaces places;
  ViewOf<sweep::kX>::Batch x;
  ViewOf<sweep::kDy>::Batch dy;
  ViewOf<sweep::kScale>::Batch scale;
  ViewOf<sweep::kBias>::Batch bias;
  ViewOf<sweep::kMean>::Batch mean;
  ViewOf<sweep::kInvVariance>::Batch inv_variance;

  template <sweep::Role kRole>
  HIPDNN_INLINE const auto& of() const {
    if constexpr (kRole == sweep::kX) return x;
    if constexpr (kRole == sweep::kDy) return dy;
    if constexpr (kRole == sweep::kScale) return scale;
    if constexpr (kRole == sweep::kBias) return bias;
    if constexpr (kRole == sweep::kMean) return mean;
    if constexpr (kRole == sweep::kInvVariance) return inv_variance;
  }
};

class BatchedPiece : public sweep::Piece<SweepDevice> {
 public:
  struct Place {
    const Batch& batch;
    int pack;
  };

  using Piece::Piece;

  // The batch that begins at the team's step `first`.
  HIPDNN_INLINE Batch fetch(u32 first = 0) const {
    const BatchPlaces places = places_at(first);
    using namespace sweep;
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
  HIPDNN_INLINE BatchedPiece sample() const {
    BatchedPiece sample = *this;
    static_assert(Config::depth <= sweep::kMostSampleRatio);
    if (Config::holds_rows) sample.depth_ = 1;
    const u32 batch_steps = (Config::holds_rows ? 1 : Config::depth) * device.team();
    const u32 sampled =
        Config::holds_rows ? 1
                           : ceil_div<u32>(ceil_div(steps(), batch_steps), sweep::kMostSampleRatio);
    sample.end_ = begin_ + lesser(steps(), sampled * batch_steps);
    return sample;
  }

  // It adds in the same order, but loads one pack at a time, which leaves registers for the scales.
  HIPDNN_INLINE BatchedPiece for_retry() const {
    BatchedPiece retry = *this;
    if (!Config::holds_rows) retry.depth_ = 1;
    return retry;
  }

  HIPDNN_INLINE u32 group_size() const {
    return u32(grouping_.group_size) * (Config::spreads ? spread().value : 1);
  }
  HIPDNN_INLINE u32 size() const {
    return Config::holds_rows && depth_ == Config::depth ? group_size() : steps() * kStepElements;
  }

  template <class Combine, class Terms>
  HIPDNN_INLINE auto fold(Combine combine, Real identity, Terms terms) const {
    const auto combined = [&](const Value& total, const Value& term) {
      return each(combine, total, Config::across ? term : SweepDevice::fold_lanes(combine, term));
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
    return device.fold_team(combine, totals);
  }

  template <sweep::Role kRole>
  HIPDNN_INLINE Value load([[maybe_unused]] const Place& place) const {
    if constexpr (SweepDevice::has<kRole>() && !SweepDevice::is_by_value(kRole)) {
      return SweepDevice::value_of_words<SweepDevice::type<kRole>()>(
          place.batch.of<kRole>().at[place.pack]);
    } else {
      return device.read_one<kRole>(0);
    }
  }
  template <sweep::Role kRole>
  HIPDNN_INLINE Value load() const {
    if constexpr (Config::holds_rows && (kRole == sweep::kMean || kRole == sweep::kInvVariance)) {
      return load<kRole>(Place{*held_, 0});
    } else if constexpr (Config::spreads) {
      return of_channels([&](u32 channel) {
        return device.read_one<kRole>(channel * args.axes[1].strides[kRole]).at[0];
      });
    } else {
      return Piece::load<kRole>();
    }
  }

  HIPDNN_INLINE Value total(sweep::Total which) const {
    if (!Config::spreads) return Piece::total(which);
    return of_channels([&](u32 channel) { return channel_plane(which)[channel]; });
  }
  HIPDNN_INLINE void set_part(int which, const Value& value) const {
    if (!Config::spreads) return Piece::set_part(which, value);
    if (device.member() > 0 || device.is_spare) return;
    HIPDNN_UNROLL
    for (int lane = 0; lane < Config::width; ++lane) {
      const u32 group = u32(group_) + lane;
      const i64 split = split_ * spread().value + spread().remainder(group);
      channel_plane(sweep::part_plane(which, split))[spread().quotient(group)] = value.at[lane];
    }
  }

  // It goes backwards, so that it starts with what a fold has left in the cache.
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

  template <sweep::Role kRole>
  static HIPDNN_INLINE constexpr bool is_in_memory() {
    return (Config::contiguous | Config::repeats) >> kRole & 1 && !SweepDevice::is_by_value(kRole);
  }

  HIPDNN_INLINE bool is_aligned() const { return Config::width == 1 || device.launch.is_plain; }
  HIPDNN_INLINE u32 steps() const { return u32(end_ - begin_); }
  HIPDNN_INLINE u32 batch_steps() const { return depth_ * device.team(); }
  HIPDNN_INLINE u32 batches() const {
    return Config::holds_rows ? 1 : ceil_div(steps(), batch_steps());
  }

  HIPDNN_INLINE const Divisor& spread() const { return device.launch.spread; }
  // The workspace as a merge sees it.
  HIPDNN_INLINE Real* channel_plane(i64 plane) const {
    return static_cast<Real*>(args.workspace) + plane * spread().quotient(u32(grouping_.groups));
  }
  // Each lane has f(its channel).
  template <class F>
  HIPDNN_INLINE Value of_channels(F f) const {
    Value value;
    HIPDNN_UNROLL
    for (int lane = 0; lane < Config::width; ++lane)
      value.at[lane] = f(spread().quotient(u32(group_) + lesser(lane, groups_ - 1)));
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

  template <sweep::Role kRole>
  HIPDNN_INLINE typename ViewOf<kRole>::Batch fetch(
      [[maybe_unused]] const BatchPlaces& places) const {
    if constexpr (is_in_memory<kRole>()) {
      constexpr bool kRepeats = Config::repeats >> kRole & 1;
      const int stride = Config::across ? int(args.axes[0].strides[kRole]) : !kRepeats;
      using Code = Unsigned<bits_of(SweepDevice::type<kRole>())>;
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

  HIPDNN_INLINE ViewOf<sweep::kX>::Batch fetch_x(const BatchPlaces& places) const {
#if defined(HIPDNN_HAS_PROLOGUE)
    BatchPlaces own = places;
    for (bool& is_inside : own.is_inside) is_inside &= !device.is_spare;
    return encoded_batch<SweepDevice::type<sweep::kX>()>(
        apply<Prologue, Config::prologue_repeats>(device.launch.prologue, own, nullptr));
#else
    return fetch<sweep::kX>(places);
#endif
  }

  // A forward pass fetches a held row's scale and bias late, which spares their registers.
  HIPDNN_INLINE Batch batch_at(u32 index) const {
    if (!Config::holds_rows) return fetch(u32(begin_) + index * batch_steps());
    Batch batch = *held_;
    if (!SweepDevice::has<sweep::kDy>()) {
      batch.scale = fetch<sweep::kScale>(batch.places);
      batch.bias = fetch<sweep::kBias>(batch.places);
    }
    return batch;
  }

  const Batch* held_ = nullptr;
  int depth_ = Config::depth;  // the packs of a batch that a fold takes
};

}  // namespace hipdnn::gpu
