// Sums and averages of columns, and the training passes of a batch norm with channels last. These
// are often so small that the time goes to what follows the loads, so there one thread finishes one
// column. The formulas are those of common/reduce/norms.h.
//
// Sums of x are taken in double. That needs no second pass for the moments, and no second attempt
// after an overflow.
#pragma once

#include "common/elementary.h"
#include "gpu/reduce/column_team.h"

namespace hipdnn::gpu {

using reduce::Role, reduce::Routine, reduce::Stage;

constexpr Routine kRoutine = Routine(Config::routine);
using Team = ColumnTeam<kRoutine == Routine::reduce ? 1 : 2>;
using Pack = Values<float, kWidth>;

template <Role kRole>
constexpr DataType kTypeOf = Config::types[kRole];

// What a batch norm applies to each channel. Backward, the offset is minus the average of dy, and
// the slope is the average of dy xhat.
enum Term { kHalfMean, kTwiceInvVariance, kFactor, kOffset, kSlope, kTerms };

struct Shared {
  Team::Shared team;
  alignas(16) float terms[kTerms][ColumnsLaunch::kMostChannels];
};

// A tensor with one element for each column. `column` is among the block's.
template <Role kRole>
HIPDNN_INLINE auto* element_of(const Team& team, int column) {
  const ColumnsLaunch::Tensor& tensor = team.launch.tensors[kRole];
  return static_cast<Unsigned<bits_of(kTypeOf<kRole>)>*>(tensor.data) +
         team.matrix * tensor.matrix_stride + (team.first_column() + column) * tensor.column_stride;
}

template <Role kRole>
HIPDNN_INLINE float load(const Team& team, int column) {
  if constexpr (kTypeOf<kRole> == DataType::UNSET) {
    return 0;
  } else {
    const bool exists =
        column < team.block_columns() && team.first_column() + column < team.launch.columns;
    return exists ? float(held_value<kTypeOf<kRole>>(*element_of<kRole>(team, column))) : 0;
  }
}

template <Role kRole>
HIPDNN_INLINE void store(const Team& team, int column, double value) {
  if constexpr (kTypeOf<kRole> != DataType::UNSET) {
    if (team.leads()) *element_of<kRole>(team, column) = element_code<kTypeOf<kRole>>(float(value));
  }
}

template <Role kRole>
HIPDNN_INLINE Pack load_pack(const Team& team) {
  Pack pack;
  repeat<kWidth>([&](int c) { pack.at[c] = load<kRole>(team, team.own_column() + c); });
  return pack;
}

// A thread's batches of x or dy, whose loads are in flight until they are read.
template <Role kRole, int kBatches>
struct Loaded {
  using View = BatchView<Unsigned<bits_of(kTypeOf<kRole>)>>;
  typename View::Batch batches[kBatches];

  HIPDNN_INLINE Loaded(const Team& team, const BatchPlaces (&places)[kBatches]) {
    const auto load_all = [&](bool is_aligned) {
      const View view{element_of<kRole>(team, team.own_column()),
                      team.launch.tensors[kRole].row_stride, 0, is_aligned};
      repeat<kBatches>([&](int b) { batches[b] = view.template load<false>(places[b]); });
    };
    team.launch.is_aligned ? load_all(true) : load_all(false);
  }
  HIPDNN_INLINE Pack operator[](int k) const {
    return decoded<kTypeOf<kRole>>(batches[k / Config::depth].at[k % Config::depth]);
  }
};

template <int kBatches, class Visit>
HIPDNN_INLINE void for_each_inside(const BatchPlaces (&places)[kBatches], Visit visit) {
  repeat<kBatches * Config::depth>([&](int k) {
    if (places[k / Config::depth].is_inside[k % Config::depth]) visit(k);
  });
}

// Calls finish(column) in one thread for each of the block's columns, once the totals are known.
// add_own() adds this launch's. False if there is no more to do in this launch.
template <class AddOwn, class Finish>
HIPDNN_INLINE bool find_totals(const Team& team, AddOwn add_own, Finish finish) {
  const Stage stage = team.launch.stage;
  stage == Stage::apply ? team.add_partials() : add_own();
  if (stage == Stage::split_sums) return false;
  const int columns = lesser(team.block_columns(), team.launch.columns - team.first_column());
  HIPDNN_NO_UNROLL
  for (int column = team.thread; column < columns; column += kThreads) finish(column);
  return true;
}

template <class Team>
HIPDNN_INLINE void sum_columns(const Team& team) {
  const auto add_own = [&] {
    double sums[1][kWidth] = {};
    team.template for_each_batch<2, true>([&](const auto& places) {
      const Loaded<reduce::kX, 2> x(team, places);
      for_each_inside(places,
                      [&](int k) { repeat<kWidth>([&](int c) { sums[0][c] += x[k].at[c]; }); });
    });
    team.add(sums);
  };
  find_totals(team, add_own, [&](int column) {
    const double total = team.total(0, column) / (Config::averages ? team.launch.rows : 1);
    store<reduce::kReduced>(team, column, total);
#if defined(HIPDNN_HAS_EPILOGUE)
    const EpilogueArgs& args = team.launch.epilogue;
    const i64 group = i64(team.matrix) * team.launch.columns + team.first_column() + column;
    if (team.leads()) Epilogue::store(args, Epilogue::Row{}, group, {float(total)});
#endif
  });
}

// x - mean may overflow, and half of it cannot.
HIPDNN_INLINE float normalized(float x, float half_mean, float twice_inv_variance) {
  return (x * 0.5f - half_mean) * twice_inv_variance;
}

// Hands a batch norm's y, or dx, to the epilogue.
template <bool kIsBackward, class Team>
HIPDNN_INLINE void apply(const Team& team, const Shared& shared) {
  barrier();  // the terms are all there
  Pack terms[kTerms];
  repeat<kTerms>([&](int t) {
    terms[t] = bits_as<Pack>(
        reinterpret_cast<const Words<float, kWidth>&>(shared.terms[t][team.own_column()]));
  });
  team.template for_each_batch<1, false>([&](const auto& places) {
    const Loaded<reduce::kX, 1> x(team, places);
    const Loaded<kIsBackward ? reduce::kDy : reduce::kX, 1> dy(team, places);
    Values<Pack, Config::depth> results;
    repeat<kBatchLanes>([&](int i) {
      const int k = i / kWidth, c = i % kWidth;
      const auto term = [&](Term which) { return terms[which].at[c]; };
      const float xhat = normalized(x[k].at[c], term(kHalfMean), term(kTwiceInvVariance));
      results.at[k].at[c] =
          kIsBackward ? term(kFactor) * (dy[k].at[c] + term(kOffset) - xhat * term(kSlope))
                      : xhat * term(kFactor) + term(kOffset);
    });
#if defined(HIPDNN_HAS_EPILOGUE)
    store_across<Program>(team.launch.epilogue, places[0], team.first_column() + team.own_column(),
                          results, team.launch.is_aligned);
#endif
  });
}

// The moments are those of the distances from the first row, so a large mean costs no precision.
template <class Team>
HIPDNN_INLINE void normalize_channels(const Team& team, Shared& shared) {
  using namespace reduce;
  const int own = team.thread;
  const float first = load<kX>(team, own), scale = load<kScale>(team, own);
  const float bias = load<kBias>(team, own);
  const float old_mean = load<kPrevMean>(team, own), old_variance = load<kPrevVariance>(team, own);
  const float epsilon = team.launch.epsilon.template as<float>();
  const double momentum = team.launch.momentum.template as<float>();
  const auto add_own = [&] {
    const Pack firsts = load_pack<kX>(team);
    double sums[2][kWidth] = {};
    team.template for_each_batch<2, true>([&](const auto& places) {
      const Loaded<kX, 2> x(team, places);
      for_each_inside(places, [&](int k) {
        repeat<kWidth>([&](int c) {
          const double distance = double(x[k].at[c]) - firsts.at[c];
          sums[0][c] += distance;
          sums[1][c] += distance * distance;
        });
      });
    });
    team.add(sums);
  };
  const auto finish = [&](int) {
    const double rows = team.launch.rows, share = 1 / rows, distance = team.total(0, own) * share;
    const double mean = first + distance, excess = team.total(1, own) * share - distance * distance;
    const double variance = excess < 0 ? 0 : excess;
    const float inv_variance = 1 / Elementary<double, double, u64>::sqrt(variance + epsilon);
    shared.terms[kHalfMean][own] = float(mean) * 0.5f;
    shared.terms[kTwiceInvVariance][own] = inv_variance * 2;
    shared.terms[kFactor][own] = scale;
    shared.terms[kOffset][own] = bias;
    store<kSavedMean>(team, own, mean);
    store<kSavedInvVariance>(team, own, inv_variance);
    store<kNextMean>(team, own, (1 - momentum) * old_mean + momentum * mean);
    store<kNextVariance>(team, own,
                         (1 - momentum) * old_variance + momentum * variance * rows / (rows - 1));
  };
  if (find_totals(team, add_own, finish)) apply<false>(team, shared);
}

template <class Team>
HIPDNN_INLINE void channel_gradients(const Team& team, Shared& shared) {
  using namespace reduce;
  const int own = team.thread;
  const float mean = load<kMean>(team, own), inv_variance = load<kInvVariance>(team, own);
  const float scale = load<kScale>(team, own);
  const auto add_own = [&] {
    const Pack means = load_pack<kMean>(team), inv_variances = load_pack<kInvVariance>(team);
    float sums[2][kWidth] = {};
    team.template for_each_batch<1, true>([&](const auto& places) {
      const Loaded<kX, 1> x(team, places);
      const Loaded<kTypeOf<kDy> == DataType::UNSET ? kX : kDy, 1> dy(team, places);
      for_each_inside(places, [&](int k) {
        repeat<kWidth>([&](int c) {
          sums[0][c] += dy[k].at[c];
          sums[1][c] +=
              dy[k].at[c] * normalized(x[k].at[c], means.at[c] * 0.5f, inv_variances.at[c] * 2);
        });
      });
    });
    team.add(sums);
  };
  const auto finish = [&](int) {
    const float dbias = team.total(0, own), dscale = team.total(1, own);
    const float share = 1.f / team.launch.rows;
    shared.terms[kHalfMean][own] = mean * 0.5f;
    shared.terms[kTwiceInvVariance][own] = inv_variance * 2;
    shared.terms[kFactor][own] = inv_variance * scale;
    shared.terms[kOffset][own] = -dbias * share;
    // Sums that have overflowed make dx NaN. An infinity could pass for a result.
    shared.terms[kSlope][own] = dscale * share + ((dbias - dbias) + (dscale - dscale));
    store<kDbias>(team, own, dbias);
    store<kDscale>(team, own, dscale);
  };
  if (find_totals(team, add_own, finish)) apply<true>(team, shared);
}

// The host writes the entry point. It is a template so that only one routine is compiled.
template <Routine kOwn>
HIPDNN_INLINE void run_on_columns(const ColumnsLaunch& launch) {
  Shared& shared = shared_memory<Shared, Config::shared_bytes>();
  const Team team{launch, shared.team};
  if (team.blocks > 1) cluster_barrier();  // a block has started before it is given totals
  wait_for_previous_kernel();
  if constexpr (kOwn == Routine::reduce) sum_columns(team);
  if constexpr (kOwn == Routine::normalize_channels) normalize_channels(team, shared);
  if constexpr (kOwn == Routine::channel_gradients) channel_gradients(team, shared);
}

}  // namespace hipdnn::gpu
