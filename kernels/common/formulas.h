// What each pointwise mode computes, for every engine. The backward modes take (dy, x) as (a, b).
#pragma once

#include "common/elementary.h"
#include "common/pointwise.h"

namespace hipdnn {

// The modes that only compare and choose, which are the same for integers and floats. The larger
// and the smaller of a NaN and anything are NaN.
template <Formula kFormula, class V>
HIPDNN_INLINE V compare_or_choose(V a, V b, V c) {
  using F = Formula;
  const V no{}, yes = no + 1;
  if constexpr (kFormula == F::CMP_EQ) return a == b ? yes : no;
  if constexpr (kFormula == F::CMP_NEQ) return a != b ? yes : no;
  if constexpr (kFormula == F::CMP_GE) return a >= b ? yes : no;
  if constexpr (kFormula == F::CMP_GT) return a > b ? yes : no;
  if constexpr (kFormula == F::CMP_LE) return a <= b ? yes : no;
  if constexpr (kFormula == F::CMP_LT) return a < b ? yes : no;
  if constexpr (kFormula == F::LOGICAL_NOT) return a == 0 ? yes : no;
  if constexpr (kFormula == F::LOGICAL_AND) return a != 0 ? (b != 0 ? yes : no) : no;
  if constexpr (kFormula == F::LOGICAL_OR) return a != 0 ? yes : (b != 0 ? yes : no);
  if constexpr (kFormula == F::BINARY_SELECT) return c != 0 ? a : b;
  if constexpr (kFormula == F::MAX_OP) return b != b ? b : (a < b ? b : a);
  if constexpr (kFormula == F::MIN_OP) return b != b ? b : (b < a ? b : a);
  return a;  // IDENTITY, GEN_INDEX, and CEIL and FLOOR of an integer
}

// Overflow wraps. A quotient is cut towards zero, and is 0 where b is.
template <Formula kFormula>
HIPDNN_INLINE i64 integer_formula(i64 a, i64 b, i64 c) {
  using F = Formula;
  const u64 x = u64(a), y = u64(b);
  if constexpr (kFormula == F::ADD) return i64(x + y);
  if constexpr (kFormula == F::SUB) return i64(x - y);
  if constexpr (kFormula == F::MUL) return i64(x * y);
  if constexpr (kFormula == F::ADD_SQUARE) return i64(x + y * y);
  if constexpr (kFormula == F::DIV) return b == 0 ? 0 : b == -1 ? i64(0 - x) : a / b;
  if constexpr (kFormula == F::NEG) return i64(0 - x);
  if constexpr (kFormula == F::ABS) return a < 0 ? i64(0 - x) : a;
  if constexpr (kFormula == F::RELU_FWD) return a > 0 ? a : 0;
  if constexpr (kFormula == F::RELU_BWD) return b > 0 ? a : 0;
  return compare_or_choose<kFormula>(a, b, c);
}

template <class T, class V, class Bits>
struct RealFormulas {
  using M = Elementary<T, V, Bits>;

  // Both go through exp(-|x|), which neither overflows nor cancels.
  static HIPDNN_INLINE V sigmoid(V x) {
    const V e = M::exp(-M::abs(x));
    return M::quotient(x > 0 ? M::all(1) : e, e + 1);
  }
  static HIPDNN_INLINE V sigmoid_slope(V x) {
    const V e = M::exp(-M::abs(x));
    return M::quotient(e, (e + 1) * (e + 1));
  }

  static HIPDNN_INLINE V normal_distribution(V x) {
    const V tail = M::normal_tail(x);
    return x < 0 ? tail : 1 - tail;
  }

  // (1 + tanh(u)) / 2 is sigmoid(2 u), so GELU's approximation is x sigmoid(x (k1 + k3 x^2)).
  static constexpr T kGelu1 = T(1.5957691216057308), kGelu3 = T(1.5957691216057308 * 0.044715);

  template <Formula kFormula>
  static HIPDNN_INLINE V apply(V a, V b, V c, FormulaParameters parameters) {
    using F = Formula;
    const T k = parameters.factor;
    const V low = M::all(parameters.low), high = M::all(parameters.high);

    if constexpr (kFormula == F::ADD) return a + b;
    if constexpr (kFormula == F::SUB) return a - b;
    if constexpr (kFormula == F::MUL) return a * b;
    if constexpr (kFormula == F::DIV) return a / b;
    if constexpr (kFormula == F::ADD_SQUARE) return a + b * b;
    if constexpr (kFormula == F::NEG) return -a;
    if constexpr (kFormula == F::ABS) return M::abs(a);
    if constexpr (kFormula == F::FLOOR) return M::floor(a);
    if constexpr (kFormula == F::CEIL) return -M::floor(-a);
    if constexpr (kFormula == F::RECIPROCAL) return 1 / a;
    if constexpr (kFormula == F::SQRT) return M::sqrt(a);
    if constexpr (kFormula == F::RSQRT) return 1 / M::sqrt(a);
    if constexpr (kFormula == F::EXP) return M::exp(a);
    if constexpr (kFormula == F::LOG) return M::log(a);
    if constexpr (kFormula == F::ERF) return M::erf(a);
    if constexpr (kFormula == F::SIN) return M::sin(a);
    if constexpr (kFormula == F::TAN) return M::tan(a);

    // A slope of 0 also cuts off an infinity.
    if constexpr (kFormula == F::RELU_FWD) {
      const V below = k == 0 ? low : low + k * (a - low);
      return a <= low ? below : (a >= high ? high : a);
    }
    if constexpr (kFormula == F::RELU_BWD) {
      const V below = k == 0 ? V{} : a * k;
      return b <= low ? below : (b > high ? V{} : a);
    }
    if constexpr (kFormula == F::SIGMOID_FWD) return sigmoid(a);
    if constexpr (kFormula == F::SIGMOID_BWD) return a * sigmoid_slope(b);
    if constexpr (kFormula == F::TANH_FWD) return M::tanh(a);
    if constexpr (kFormula == F::TANH_BWD) return a * (4 * sigmoid_slope(2 * b));
    if constexpr (kFormula == F::ELU_FWD) return a > 0 ? a : k * M::expm1(a);
    if constexpr (kFormula == F::ELU_BWD) return b > 0 ? a : a * (k * M::exp(b));
    if constexpr (kFormula == F::SOFTPLUS_FWD)
      return (k * a > 0 ? a : V{}) + M::log1p(M::exp(-M::abs(k * a))) / k;
    if constexpr (kFormula == F::SOFTPLUS_BWD) return a * sigmoid(k * b);
    if constexpr (kFormula == F::SWISH_FWD) return a * sigmoid(k * a);
    if constexpr (kFormula == F::SWISH_BWD) {
      const V u = M::clamp(k * b, -800, 800);  // the slope is flat beyond, and k b may overflow
      return a * (sigmoid(u) + u * sigmoid_slope(u));
    }
    if constexpr (kFormula == F::GELU_FWD) return a * normal_distribution(a);
    if constexpr (kFormula == F::GELU_BWD)
      return a * (normal_distribution(b) + b * M::gaussian(b) * T(0.3989422804014327));
    if constexpr (kFormula == F::GELU_APPROX_TANH_FWD)
      return a * sigmoid(a * (kGelu1 + kGelu3 * a * a));
    if constexpr (kFormula == F::GELU_APPROX_TANH_BWD) {
      const V x = M::clamp(b, -40, 40);  // the slope is flat beyond, and x^3 may overflow
      const V u = x * (kGelu1 + kGelu3 * x * x);
      return a * (sigmoid(u) + x * (kGelu1 + 3 * kGelu3 * x * x) * sigmoid_slope(u));
    }
    return compare_or_choose<kFormula>(a, b, c);
  }
};

}  // namespace hipdnn
