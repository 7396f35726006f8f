// The inner loops of a thin convolution: see thin.h. Each has one vector of a group's outputs, or
// half of one, and broadcasts from the window. Step is a kind of MultiplyAdd.
#pragma once

#include "cpu/convolution/sliding_line.h"
#include "cpu/convolution/thin_window.h"
#include "cpu/gemm/microkernel.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

// Neighbouring pixels of the window. The sums of two runs fit in 16 registers, beside a weight and
// a value.
struct Run {
  static constexpr int kPixels = 7;

  int first;
  int places[kPixels];  // where each one's sums go, or -1 if it is no position
};

// Each term stands for kThinChannels channels of one tap.
struct ThinTerms {
  const Term* begin;
  int count;
};

// Where the places of runs count from: floats, or else bfloat16s for MultiplyAddPairs alone.
struct RunResult {
  float* values;
  u16* codes;
};

// An even number of runs. A term has kElements rows of the weights.
template <class Step, int kWidth, int kElements>
__attribute__((noinline)) void convolve_runs(RunResult to, const ThinWindow& window,
                                             const Run* runs, int run_count, ThinTerms terms,
                                             Matrix<float> weights, Prefetches& given) {
  Prefetches prefetches = given;
  for (const Run* run = runs; run < runs + run_count; run += 2) {
    Vector<float, kWidth> sums[2][Run::kPixels] = {};
    const float* const corners[] = {window.pixel(run[0].first), window.pixel(run[1].first)};
    for (const Term* term = terms.begin; term < terms.begin + terms.count; ++term) {
      const float* values[] = {corners[0] + term->window_offset, corners[1] + term->window_offset};
      const float* row = weights[term->filter_row];
      _Pragma("GCC unroll 1") for (int c = 0; c < kElements; ++c, row += weights.stride) {
        prefetches.step();
        const Vector<float, kWidth> weight = load<float, kWidth>(row);
        HIPDNN_UNROLL
        for (int i = 0; i < 2 * Run::kPixels; ++i) {
          auto& sum = sums[i % 2][i / 2];
          sum = Step()(sum, values[i % 2][i / 2 * kLanes<float> + c], weight);
        }
      }
    }
    const auto write = [&](const auto& write_one) __attribute__((always_inline)) {
      HIPDNN_UNROLL
      for (int i = 0; i < 2 * Run::kPixels; ++i) {
        if (const int place = run[i % 2].places[i / 2]; place >= 0) [[likely]]
          write_one(place, sums[i % 2][i / 2]);
      }
    };
    if (to.values) {
      write([&](int place, auto sum) { store(to.values + place, sum); });
    } else if constexpr (std::is_same_v<Step, MultiplyAddPairs>) {
      write([&](int place, auto sum) { store_normal_bfloat16s(to.codes + place, sum); });
    }
  }
  given = prefetches;
}

constexpr int kTermsTogether = kVectorRegisters == 32 ? 3 : 1;

// Adds to a row of `totals` for each channel of each term. `dy` has a row for each position.
template <class Step, int kWidth>
__attribute__((noinline)) void correlate_lines(Matrix<float> totals, const ThinWindow& window,
                                               Matrix<float> dy, int lines, int width,
                                               ThinTerms terms, Prefetches& given) {
  Prefetches prefetches = given;
  for (int first = 0; first < terms.count; first += kTermsTogether) {
    const int count = lesser(kTermsTogether, terms.count - first);
    Vector<float, kWidth> sums[kTermsTogether][kThinChannels] = {};
    const float* row = dy.data;
    for (int h = 0; h < lines; ++h) {
      const float* values[kTermsTogether];
      HIPDNN_UNROLL
      for (int t = 0; t < kTermsTogether; ++t)
        values[t] = window.pixel(h * window.pitch()) +
                    terms.begin[first + lesser(t, count - 1)].window_offset;
      for (int w = 0; w < width; ++w, row += dy.stride) {
        prefetches.step();
        const Vector<float, kWidth> gradient = load<float, kWidth>(row);
        HIPDNN_UNROLL
        for (int t = 0; t < kTermsTogether; ++t) {
          HIPDNN_UNROLL
          for (int c = 0; c < kThinChannels; ++c)
            sums[t][c] = Step()(sums[t][c], values[t][c], gradient);
          values[t] += kLanes<float>;
        }
      }
    }
    HIPDNN_UNROLL
    for (int t = 0; t < kTermsTogether; ++t) {
      if (t >= count) break;
      const Matrix<float> to = totals.from(terms.begin[first + t].filter_row);
      HIPDNN_UNROLL
      for (int c = 0; c < kThinChannels; ++c) store(to[c], load<float, kWidth>(to[c]) + sums[t][c]);
    }
  }
  given = prefetches;
}

// Calls use(step, width, first output) for each vector of a group's outputs. `step` is the Step
// for those products, and `width` has the number of lanes as its value.
template <class Use>
HIPDNN_INLINE void for_each_output_vector(int outputs, bool in_pairs, bool are_normal,
                                          const Use& use) {
  const auto use_step = [&](auto step) {
    int first = 0;
    for (; first + kLanes<float> <= outputs; first += kLanes<float>)
      use(step, std::integral_constant<int, kLanes<float>>(), first);
    if (first < outputs) use(step, std::integral_constant<int, kThinChannels>(), first);
  };
  if constexpr (kMayPair<float>) {
    if (in_pairs)
      return are_normal ? use_step(MultiplyAddPairs()) : use_step(MultiplyAddTinyPairs());
  }
  use_step(MultiplyAdd());
}

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
