// Walk one tensor up from its lowest bit, and the other down from its highest. They share a bit if
// the steps of both can add up to the distance between those two bits. That is a linear equation
// in bounded integers, which a depth-first search solves from the largest stride down.
#include "planner/footprint.hpp"

#include <algorithm>
#include <numeric>

#include "graph/limits.hpp"

namespace hipdnn {
namespace {

constexpr uintptr_t kLargestBytes = uintptr_t(1) << 56;  // so that sums of bits fit int64
constexpr int kMostTrials = 1 << 20;
constexpr size_t kSequenceAxis = 2;

// A ragged tensor's dims may reach far past its buffer.
bool is_too_large(const Footprint& footprint) {
  return footprint.end - footprint.begin > kLargestBytes ||
         (footprint.tensor && uintptr_t(extent_bytes(*footprint.tensor)) > kLargestBytes);
}

class Equation {
 public:
  // Adds the footprint's axes, and returns the distance from its lowest bit to its highest.
  int64_t add(const Footprint& footprint) {
    const Tensor* const tensor = footprint.tensor;
    const int64_t last_bit = 8 * int64_t(footprint.end - footprint.begin) - 1;
    if (!tensor) return add_term(1, last_bit);
    const int64_t bits = bits_of(tensor->type);
    const bool is_ragged = tensor->ragged_offsets != nullptr;
    int64_t span = add_term(1, bits - 1), row_stride = 1;
    for (size_t axis = is_ragged ? 1 : 0; axis < tensor->rank(); ++axis) {
      // An axis of size 1 may have any stride, which unsigned arithmetic survives.
      const uint64_t step = tensor->strides[axis];
      const uint64_t stride = (int64_t(step) < 0 ? -step : step) * bits;
      if (is_ragged && axis == kSequenceAxis) {
        row_stride = int64_t(std::clamp<uint64_t>(stride, 1, kLargestBytes));
      } else {
        span += add_term(int64_t(stride), tensor->dims[axis] - 1);
      }
    }
    return is_ragged ? span + add_term(row_stride, (last_bit - span) / row_stride) : span;
  }

  bool has_solution(int64_t total) {
    std::sort(terms_, terms_ + count_, [](Term a, Term b) { return a.stride < b.stride; });
    // A term whose steps the term before it fills without a gap joins that term.
    int kept = 0;
    for (int next = 1; next < count_; ++next) {
      Term &last = terms_[kept], term = terms_[next];
      if (term.stride % last.stride == 0 && term.stride / last.stride <= last.most + 1) {
        last.most += term.stride / last.stride * term.most;
      } else {
        terms_[++kept] = term;
      }
    }
    for (int i = 1; i <= kept; ++i) {
      const Term& below = terms_[i - 1];
      terms_[i].reach_below = below.reach_below + below.stride * below.most;
      terms_[i].gcd = std::gcd(terms_[i].stride, below.gcd);
    }
    return total >= 0 && search(kept, total);
  }

 private:
  // It contributes stride * x, for an x from 0 to `most`. The first term has stride 1.
  struct Term {
    int64_t stride, most;
    int64_t reach_below = 0;  // the most that the smaller terms add up to
    int64_t gcd = 0;          // of the strides from the second term to this one
  };

  int64_t add_term(int64_t stride, int64_t most) {
    if (stride == 0 || most <= 0) return 0;
    terms_[count_++] = {stride, most};
    return stride * most;
  }

  bool search(int index, int64_t total) {
    if (index == 0) return total <= terms_[0].most;
    const Term& term = terms_[index];
    if (total % term.gcd > terms_[0].most) return false;
    for (int64_t x = std::min(term.most, total / term.stride);
         x >= 0 && total - x * term.stride <= term.reach_below; --x) {
      if (++trials_ > kMostTrials || search(index - 1, total - x * term.stride)) return true;
    }
    return false;
  }

  Term terms_[2 * (kMaxRank + 2)];
  int count_ = 0, trials_ = 0;
};

}  // namespace

bool share_memory(const Footprint& first, const Footprint& second) {
  if (first.end <= second.begin || second.end <= first.begin) return false;
  if (is_too_large(first) || is_too_large(second)) return true;
  Equation equation;
  equation.add(first);
  const int64_t span = equation.add(second);
  return equation.has_solution(8 * int64_t(second.begin - first.begin) + span);
}

}  // namespace hipdnn
