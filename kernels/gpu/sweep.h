// The kernel of every routine in common/sweep, and a GPU's packs for them. A thread's pack is
// Config::width neighbouring elements, which move as one word where strides and alignment allow.
//
// A run takes one thread. A piece takes a team, and a block holds as many teams as fit.
// Neighbouring threads always have neighbouring packs: they are of one team if packs lie along the
// groups, and of different teams if they lie across them.
#pragma once

#include "common/elementary.h"
#include "common/sweep/routines.h"
#include "gpu/epilogue.h"

namespace hipdnn::gpu {

constexpr int kSweepThreads = Config::threads;

class SweepDevice {
 public:
  static constexpr int kWidth = Config::width, kLevels = 1, kRank = Config::rank;
  using Real = Held<Config::real>;
  using Value = sweep::Pack<Real, kWidth>;

  // Shuffles and barriers need every thread, so spare teams repeat another's work and write
  // nothing.
  HIPDNN_INLINE SweepDevice(const sweep::Args& args, bool is_spare)
      : args_(args), is_spare_(is_spare) {}

  static HIPDNN_INLINE Value broadcast(Real value) {
    return make([=](int) { return value; });
  }
  static HIPDNN_INLINE Value lane_numbers() {
    return make([](int lane) { return Real(lane); });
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
  static HIPDNN_INLINE Pack exp2(const Pack& value) {
    return each([](auto x) { return gpu::exp2(x); }, value);
  }

  template <sweep::Role kRole>
  static HIPDNN_INLINE constexpr DataType type() {
    constexpr DataType kType = Config::types[kRole];
    return kType;
  }
  template <sweep::Role kRole>
  static HIPDNN_INLINE constexpr bool has() {
    return type<kRole>() != DataType::UNSET;
  }

  template <sweep::Role kRole>
  HIPDNN_INLINE Value read(const sweep::Lanes& lanes) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (!is_sub_byte(kType) && !is_by_value(kRole)) {
      using Code = Unsigned<bits_of(kType)>;
      const Code* from = static_cast<const Code*>(args_.tensors[kRole].data) + lanes.offset;
      if (lanes.stride == 1 && lanes.step == 1 && lanes.end - lanes.first == kWidth &&
          u64(from) % Words<Code, kWidth>::kAlignment == 0) {
        const Words<Code, kWidth> words = *reinterpret_cast<const Words<Code, kWidth>*>(from);
        const auto codes = bits_as<Values<Code, kWidth>>(words);
        return make([&](int lane) { return Real(held_value<kType>(codes.at[lane])); });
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
  template <sweep::Role kRole>
  HIPDNN_INLINE Value read_one(i64 offset) const {
    return broadcast(element<kRole>(offset));
  }
  template <sweep::Role kRole>
  HIPDNN_INLINE void write(const sweep::Lanes& lanes, const Value& value) const {
    constexpr DataType kType = type<kRole>();
    if constexpr (has<kRole>()) {
      auto* const to = static_cast<Unsigned<bits_of(kType)>*>(args_.tensors[kRole].data);
      for_written(lanes.end, [&](int lane) {
        to[lanes.offset + lane * lanes.stride] = element_code<kType>(value.at[lane]);
      });
    }
  }

  static HIPDNN_INLINE Value read_real(const Real* from, int count) {
    return make([=](int lane) { return lane < count ? from[lane] : 0; });
  }
  HIPDNN_INLINE void write_real(Real* to, int count, const Value& value) const {
    for_written(count, [&](int lane) { to[lane] = value.at[lane]; });
  }

  static HIPDNN_INLINE constexpr bool is_across() { return Config::across; }
  HIPDNN_INLINE int team() const { return args_.team; }
  HIPDNN_INLINE int member() const { return u32(thread_index()) / spacing() & (team() - 1); }

  template <class Combine>
  static HIPDNN_INLINE Value fold_lanes(Combine combine, const Value& value) {
    Real total = value.at[0];
    HIPDNN_UNROLL
    for (int lane = 1; lane < kWidth; ++lane) total = combine(total, value.at[lane]);
    return broadcast(total);
  }

  // Members in one warp combine by shuffles, and then the warps through shared memory.
  template <class Combine>
  HIPDNN_INLINE Value fold_team(Combine combine, const Value& value) const {
    constexpr int kGroups = Config::across ? kWidth : 1;
    using Totals = sweep::Pack<Real, kGroups>;
    Totals totals;
    HIPDNN_UNROLL
    for (int g = 0; g < kGroups; ++g) totals.at[g] = value.at[g];

    const int span = spacing() * team();
    int apart = spacing();
    for (; apart < lesser(span, kLanes); apart *= 2) {
      totals = each([&](Real own) { return combine(own, shuffle_xor(own, apart)); }, totals);
    }
    if (apart < span) {
      auto& shared = shared_memory<Values<Totals, kSweepThreads>, Config::shared_bytes>();
      shared.at[thread_index()] = totals;
      barrier();  // all have written
      const int first = thread_index() & ~(span - apart);
      totals = shared.at[first];
      for (int step = apart; step < span; step += apart) {
        totals = each(combine, totals, shared.at[first + step]);
      }
      barrier();  // all have read, before the next fold writes
    }
    return make([&](int lane) { return totals.at[lane % kGroups]; });
  }

  HIPDNN_INLINE void emit([[maybe_unused]] i64 row, [[maybe_unused]] i64 column,
                          [[maybe_unused]] int count, [[maybe_unused]] const Value& value) const {
#if defined(HIPDNN_HAS_EPILOGUE)
    if (is_spare_) return;
    Epilogue::store(args_.epilogue, Epilogue::row(args_.epilogue, row), column, value.at, count);
#endif
  }

 private:
  static HIPDNN_INLINE constexpr bool is_by_value(sweep::Role role) {
    return Config::by_value >> role & 1;
  }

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
      if (lane < count && !is_spare_) f(lane);
    }
  }

  template <sweep::Role kRole>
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

  // Between the threads of a team.
  HIPDNN_INLINE int spacing() const { return Config::across ? kSweepThreads / team() : 1; }

  const sweep::Args& args_;
  const bool is_spare_;
};

// The host writes the entry point, which is named after the routine.
template <sweep::Routine kRoutine>
HIPDNN_INLINE void run_sweep(const sweep::Args& args) {
  const u32 thread = thread_index();
  if constexpr (folds_groups(kRoutine)) {
    const u32 teams = kSweepThreads / args.team, splits = u32(splits_of(args));
    const i64 tile = i64(block_index() / splits) * teams +
                     (Config::across ? thread & (teams - 1) : thread / args.team);
    SweepDevice device(args, tile >= args.grouping.tiles);
    sweep::perform<kRoutine>(sweep::Piece<SweepDevice>(
        args, device, lesser(tile, args.grouping.tiles - 1), block_index() % splits));
  } else {
    const i64 pack = i64(block_index()) * kSweepThreads + thread;
    if (pack >= args.windowing.packs) return;
    SweepDevice device(args, false);
    sweep::perform<kRoutine>(sweep::Run<SweepDevice>(args, device, pack));
  }
}

}  // namespace hipdnn::gpu
