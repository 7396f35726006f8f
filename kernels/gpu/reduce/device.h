// A GPU's packs, for the routines of common/reduce. A thread's pack is Config::width neighbouring
// elements, which move as one word where strides and alignment allow.
#pragma once

#include "common/elementary.h"
#include "common/reduce/pack.h"
#include "gpu/reduce/batch.h"
#include "gpu/reduce/launch.h"

namespace hipdnn::gpu {

constexpr int kReduceThreads = Config::threads;

// The threads of a block that share a tile.
HIPDNN_INLINE u32 team_of(const ReduceLaunch& launch) {
  return Config::holds_rows ? Config::row_team : 1u << launch.team_log2;
}

class ReduceDevice {
 public:
  static constexpr int kWidth = Config::width, kLevels = 1;
  using Real = Held<Config::real>;
  using Value = reduce::Pack<Real, kWidth>;

  // Shuffles and barriers need every thread, so spare teams repeat another's work and write
  // nothing.
  HIPDNN_INLINE ReduceDevice(const ReduceLaunch& launch, bool is_spare)
      : launch(launch), is_spare(is_spare), args_(launch.args) {}

  HIPDNN_INLINE reduce::Stage stage() const {
    if (Config::only_merges) return reduce::Stage::merge_sums;
    return Config::holds_rows ? reduce::Stage::whole : args_.stage;
  }
  static HIPDNN_INLINE constexpr reduce::ReduceOp op() {
    using reduce::ReduceOp;
    return {ReduceOp::Term(Config::term), ReduceOp::Combine(Config::combine),
            ReduceOp::Finish(Config::finish)};
  }
  static HIPDNN_INLINE constexpr bool is_centered() { return Config::is_centered; }

  static HIPDNN_INLINE Value broadcast(Real value) {
    return make([=](int) { return value; });
  }
  static HIPDNN_INLINE Real first_lane(const Value& value) { return value.at[0]; }
  static HIPDNN_INLINE Value lane_numbers() {
    return make([](int lane) { return Real(lane); });
  }
  static HIPDNN_INLINE Value between(int first, int end, const Value& inside,
                                     const Value& outside) {
    return make([&](int lane) {
      // Choosing between the two addresses would put both packs in memory on AMD's CDNA.
      const Real one = inside.at[lane], other = outside.at[lane];
      return lane >= first && lane < end ? one : other;
    });
  }
  template <class F>
  static HIPDNN_INLINE Value for_each_group(const Value& value, F f) {
    return is_across() ? each(f, value) : broadcast(f(value.at[0]));
  }
  template <class Pack>
  static HIPDNN_INLINE Pack sqrt(const Pack& value) {
    return for_each_group(value, [](auto x) {
      return Elementary<decltype(x), decltype(x), Unsigned<8 * sizeof x>>::sqrt(x);
    });
  }
  template <class Pack>
  static HIPDNN_INLINE Pack exp(const Pack& value) {
    return each(
        [](auto x) { return Elementary<decltype(x), decltype(x), Unsigned<8 * sizeof x>>::exp(x); },
        value);
  }
  template <class Pack>
  static HIPDNN_INLINE Pack exp2(const Pack& value) {
    return each([](auto x) { return gpu::exp2(x); }, value);
  }

  template <reduce::Role kRole>
  static HIPDNN_INLINE constexpr DataType type() {
    constexpr DataType kType = Config::types[kRole];
    return kType;
  }
  template <reduce::Role kRole>
  static HIPDNN_INLINE constexpr bool has() {
    return type<kRole>() != DataType::UNSET;
  }

  template <DataType kType, class Code>
  static HIPDNN_INLINE Value value_of_words(const Words<Code, kWidth>& words) {
    const auto values = decoded<kType>(words);
    return make([&](int lane) { return Real(values.at[lane]); });
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE Value read(const reduce::Lanes& lanes) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (!is_sub_byte(kType) && !is_by_value(kRole)) {
      using Code = Unsigned<bits_of(kType)>;
      const Code* from = static_cast<const Code*>(args_.tensors[kRole].data) + lanes.offset;
      using Whole = Words<Code, kWidth>;
      if (lanes.stride == 1 && lanes.step == 1 && lanes.end - lanes.first == kWidth &&
          u64(from) % Whole::kAlignment == 0) {
        return value_of_words<kType>(Whole(*reinterpret_cast<const Whole*>(from)));
      }
    }
    i64 offset = lanes.offset;
    int next = lanes.first;
    return make([&](int lane) {
      if (lane != next || lane >= lanes.end) return Real(0);
      const Real value = element<kRole>(offset);
      offset += lanes.stride, next += lanes.step;
      return value;
    });
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE Value read_one(i64 offset) const {
    return broadcast(element<kRole>(offset));
  }
  template <reduce::Role kRole>
  HIPDNN_INLINE void write(const reduce::Lanes& lanes, const Value& value) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (has<kRole>()) {
      auto* const to = static_cast<Unsigned<bits_of(kType)>*>(args_.tensors[kRole].data);
      for_written(lanes.end, [&](int lane) {
        to[lanes.offset + lane * lanes.stride] = element_code<kType>(value.at[lane]);
      });
    }
  }

  static HIPDNN_INLINE Value read_real(const Real* from, int count) {
    using Whole = Words<Real, kWidth>;
    if (count == kWidth && u64(from) % Whole::kAlignment == 0) {
      return bits_as<Value>(*reinterpret_cast<const Whole*>(from));
    }
    return make([=](int lane) { return lane < count ? from[lane] : 0; });
  }
  HIPDNN_INLINE void write_real(Real* to, int count, const Value& value) const {
    for_written(count, [&](int lane) { to[lane] = value.at[lane]; });
  }

  static HIPDNN_INLINE constexpr bool is_across() { return Config::across; }
  HIPDNN_INLINE u32 team() const { return team_of(launch); }
  HIPDNN_INLINE u32 member() const { return u32(thread_index()) / spacing() % team(); }

  template <class Combine>
  static HIPDNN_INLINE Value reduce_lanes(Combine combine, const Value& value) {
    Real total = value.at[0];
    HIPDNN_UNROLL
    for (int lane = 1; lane < kWidth; ++lane) total = combine(total, value.at[lane]);
    return broadcast(total);
  }

  // Members in one warp combine by shuffles, and then the warps through shared memory.
  template <class Combine, int kCount>
  HIPDNN_INLINE reduce::Pack<Value, kCount> reduce_team(Combine combine,
                                                        reduce::Pack<Value, kCount> values) const {
    constexpr int kGroups = Config::across ? kWidth : 1;
    using Totals = reduce::Pack<Real, kCount * kGroups>;
    Totals totals;
    HIPDNN_UNROLL
    for (int t = 0; t < kCount * kGroups; ++t)
      totals.at[t] = values.at[t / kGroups].at[t % kGroups];

    const u32 thread = thread_index(), span = spacing() * team();
    HIPDNN_UNROLL
    for (u32 apart = 1; apart < kLanes; apart *= 2) {
      if (apart < spacing() || apart >= span) continue;
      totals = each([&](Real own) { return combine(own, shuffle_xor(own, apart)); }, totals);
    }
    if (const u32 apart = greater<u32>(spacing(), kLanes); apart < span) {
      auto& shared = shared_memory<Values<Totals, kReduceThreads>, Config::shared_bytes>();
      shared.at[thread] = totals;
      barrier();  // all have written
      const u32 first = thread - thread % span + (Config::across ? thread % spacing() : 0);
      totals = shared.at[first];
      for (u32 step = apart; step < span; step += apart) {
        totals = each(combine, totals, shared.at[first + step]);
      }
      barrier();  // all have read, before the next reduction writes
    }
    HIPDNN_UNROLL
    for (int v = 0; v < kCount; ++v) {
      values.at[v] = make([&](int lane) { return totals.at[v * kGroups + lane % kGroups]; });
    }
    return values;
  }

  static HIPDNN_INLINE bool any(const Value& value) {
    bool found = false;
    for (const Real lane : value.at) found |= lane != 0;
    return found;
  }

  // `own` is the same throughout a team. The answer covers the teams of a warp, or of the whole
  // block if reduce_team() has barriers.
  template <class Flag>
  HIPDNN_INLINE bool any_team(Flag own) const {
    const u32 span = spacing() * team();
    u32 found = own;
    HIPDNN_UNROLL
    for (u32 apart = 1; apart < kLanes; apart *= 2) {
      if (apart < spacing() || apart >= span) found |= shuffle_xor(found, apart);
    }
    if (greater<u32>(spacing(), kLanes) < span && team() < kReduceThreads) {
      auto& shared =
          shared_memory<Values<Flag, ceil_div(kReduceThreads, kLanes)>, Config::shared_bytes>();
      if (lane_index() == 0) shared.at[warp_index()] = found;
      barrier();  // all have written
      for (const Flag other : shared.at) found |= other;
      barrier();  // all have read, before the next reduction writes
    }
    return found;
  }

  // With none, emit() does nothing, and the compiler drops what leads to it.
  static HIPDNN_INLINE constexpr bool has_result() { return true; }
  HIPDNN_INLINE void emit([[maybe_unused]] i64 row, [[maybe_unused]] i64 column,
                          [[maybe_unused]] int count, [[maybe_unused]] const Value& value) const {
#if defined(HIPDNN_HAS_EPILOGUE)
    if (is_spare) return;
    Epilogue::store(args_.epilogue, Epilogue::row(args_.epilogue, row), column, value.at, count);
#endif
  }

  static HIPDNN_INLINE constexpr bool is_by_value(reduce::Role role) {
    return Config::by_value >> role & 1;
  }

  const ReduceLaunch& launch;
  const bool is_spare;

 protected:
  template <class F>
  static HIPDNN_INLINE Value make(F f) {
    Value value;
    HIPDNN_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) value.at[lane] = f(lane);
    return value;
  }

  template <class F>
  HIPDNN_INLINE void for_written(int count, F f) const {
    HIPDNN_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      if (lane < count && !is_spare) f(lane);
    }
  }

  template <reduce::Role kRole>
  HIPDNN_INLINE Real element([[maybe_unused]] i64 offset) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (is_by_value(kRole)) {
      return Real(held_value<kType>(args_.tensors[kRole].code));
    } else if constexpr (has<kRole>()) {
      return Real(held_value<kType>(load_code(args_.tensors[kRole].data, kType, offset)));
    } else {
      return 0;
    }
  }

  // The distance between the threads of a team.
  HIPDNN_INLINE u32 spacing() const { return Config::across ? kReduceThreads / team() : 1; }

  const reduce::Args& args_;
};

}  // namespace hipdnn::gpu
