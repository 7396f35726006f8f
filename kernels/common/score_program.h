// A score program is a user's `score_mod` and `mask_mod`, with their derivatives, as a list of
// instructions. Instruction n makes value n, which is a real, an INT32 or an INT64. A truth value
// is 0 or 1. The CPU interprets the list. A GPU kernel has it compiled in, as run_score_program().
#pragma once

#include "common/attention.h"
#include "common/formulas.h"

namespace hipdnn {

constexpr int kMaxScoreInstructions = 512, kMaxCaptureRank = 6, kMaxGradientTerms = 8;

// These numbers are stored in files. Those below 64 are the epilogues' formulas.
enum class ScoreOp : u8 {
  abs = u8(Formula::ABS),
  add = u8(Formula::ADD),
  select = u8(Formula::BINARY_SELECT),
  equal = u8(Formula::CMP_EQ),
  less_equal = u8(Formula::CMP_LE),
  less = u8(Formula::CMP_LT),
  not_equal = u8(Formula::CMP_NEQ),
  divide = u8(Formula::DIV),  // integers round down, and give 0 for a divisor of 0
  erf = u8(Formula::ERF),
  exp = u8(Formula::EXP),
  floor = u8(Formula::FLOOR),
  log = u8(Formula::LOG),
  maximum = u8(Formula::MAX_OP),
  minimum = u8(Formula::MIN_OP),
  multiply = u8(Formula::MUL),
  negate = u8(Formula::NEG),
  sigmoid = u8(Formula::SIGMOID_FWD),
  sin = u8(Formula::SIN),
  sqrt = u8(Formula::SQRT),
  subtract = u8(Formula::SUB),
  tan = u8(Formula::TAN),
  tanh = u8(Formula::TANH_FWD),

  argument = 64,  // the ScoreArgument `immediate`
  constant,       // `immediate`, or for a real the double with its bits
  convert,
  gather,  // an element of capture `immediate`, with an INT32 input for each axis
  exp2,
  remainder,  // has the sign of the divisor
  bit_and,
  bit_or,
  bit_xor,
  shift_left,
  shift_right,
};

template <ScoreOp... kOps>
struct ScoreOps {
  static HIPDNN_INLINE constexpr bool has(ScoreOp op) { return ((op == kOps) || ...); }
};
template <ScoreOp... kOps>
using CommonOpsAnd =
    ScoreOps<ScoreOp::abs, ScoreOp::add, ScoreOp::select, ScoreOp::equal, ScoreOp::less_equal,
             ScoreOp::less, ScoreOp::not_equal, ScoreOp::divide, ScoreOp::maximum, ScoreOp::minimum,
             ScoreOp::multiply, ScoreOp::negate, ScoreOp::subtract, kOps...>;
using RealOps =
    CommonOpsAnd<ScoreOp::erf, ScoreOp::exp, ScoreOp::exp2, ScoreOp::floor, ScoreOp::log,
                 ScoreOp::sigmoid, ScoreOp::sin, ScoreOp::sqrt, ScoreOp::tan, ScoreOp::tanh>;
using IntegerOps = CommonOpsAnd<ScoreOp::remainder, ScoreOp::bit_and, ScoreOp::bit_or,
                                ScoreOp::bit_xor, ScoreOp::shift_left, ScoreOp::shift_right>;

enum class ScoreArgument { score, batch, head, query, key };

// The results that an instruction is needed for.
enum ScoreUse : u8 { kForScore = 1, kForDerivative = 2, kForMask = 4, kForGradients = 8 };

struct ScoreInstruction {
  ScoreOp op;
  DataType type;  // FLOAT for a real, which has the type of attention's accumulators
  int input_count;
  int inputs[kMaxCaptureRank];  // a formula that takes fewer than three repeats its first
  i64 immediate;

  // The host works out the rest.
  DataType stored_type;  // of a gather's capture
  int first_axis;        // of that capture, in Captures::axes
  u8 uses;
  bool varies_by_row, varies_by_column;
};

// The score's derivative by the element that a gather reads is the value `factor`.
struct GradientTerm {
  int gather, factor;
};

struct ScoreCode {
  static constexpr int kNone = -1;

  const ScoreInstruction* instructions;
  int count;
  int score = kNone, derivative = kNone, mask = kNone;  // with no derivative, it is 1
  int term_count;
  GradientTerm terms[kMaxGradientTerms];
};

template <ScoreOp kOp, class T, class V, class Bits>
HIPDNN_INLINE V real_op(V a, V b, V c) {
  using Math = Elementary<T, V, Bits>;
  if constexpr (kOp == ScoreOp::exp2) {
    const V normal = Math::clamp(a, -120, 120);
    return Math::exp2(normal) * Math::exp((a - normal) * T(0.6931471805599453));
  } else {
    return RealFormulas<T, V, Bits>::template apply<Formula(kOp)>(a, b, c, {});
  }
}

// Overflow wraps, and nothing traps.
template <ScoreOp kOp, class Int, class Unsigned>
HIPDNN_INLINE Int integer_op(Int a, Int b, Int c) {
  using Op = ScoreOp;
  constexpr Unsigned kLastBit = 8 * sizeof(Int) - 1;
  const Unsigned x = Unsigned(a), y = Unsigned(b);
  if constexpr (kOp == Op::divide) {
    if (b > 0) return a < 0 ? ~Int(~x / y) : Int(x / y);
    return b == 0 ? 0 : a > 0 ? ~Int((x - 1) / (0 - y)) : Int((0 - x) / (0 - y));
  }
  if constexpr (kOp == Op::remainder)
    return Int(x - y * Unsigned(integer_op<Op::divide, Int, Unsigned>(a, b, c)));
  if constexpr (kOp == Op::add) return Int(x + y);
  if constexpr (kOp == Op::subtract) return Int(x - y);
  if constexpr (kOp == Op::multiply) return Int(x * y);
  if constexpr (kOp == Op::negate) return Int(0 - x);
  if constexpr (kOp == Op::abs) return a < 0 ? Int(0 - x) : a;
  if constexpr (kOp == Op::bit_and) return a & b;
  if constexpr (kOp == Op::bit_or) return a | b;
  if constexpr (kOp == Op::bit_xor) return a ^ b;
  if constexpr (kOp == Op::shift_left) return y > kLastBit ? 0 : Int(x << y);
  if constexpr (kOp == Op::shift_right) return a >> lesser(y, kLastBit);
  return compare_or_choose<Formula(kOp)>(a, b, c);
}

// A real is cut towards zero and held within the integer's range.
template <class To, class From>
HIPDNN_INLINE To converted(From value) {
  constexpr bool kCuts = To(0.5) == To(0) && From(0.5) != From(0);
  if constexpr (kCuts && sizeof(To) == 4) return To(to_integer(value, -0x80000000ll, 0x7fffffff));
  if constexpr (kCuts) return To(to_integer(value));
  return To(value);
}

// An element of a capture, found one axis at a time.
struct CaptureElement {
  i64 offset = 0;
  u32 number = 0;  // in row-major order, which is the gradient's

  // A negative index counts from the end. One that is still outside reads the last element.
  HIPDNN_INLINE CaptureElement at(Captures::Axis axis, int index) const {
    const u32 inside = lesser(lesser(u32(index), u32(index) + axis.last + 1), axis.last);
    return {offset + i64(int(inside)) * axis.stride, number * (axis.last + 1) + inside};
  }

  template <class T, DataType kStored>
  HIPDNN_INLINE T read(const void* data) const {
#if defined(__CUDACC__)  // These loads may be merged and moved across stores.
    if constexpr (kStored == DataType::HALF) {
      float value;
      asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(load_constant<u16>(data)));
      return value;
    } else {
      return value_of<T>(bits_of(kStored) == 8    ? load_constant<u8>(data)
                         : bits_of(kStored) == 16 ? load_constant<u16>(data)
                         : bits_of(kStored) == 32 ? load_constant<u32>(data)
                                                  : load_constant<u64>(data),
                         kStored);
    }
#else
    return load_element<T>(data, kStored, offset);
#endif
  }

#if defined(__CUDACC__)
  template <class Code>
  HIPDNN_INLINE Code load_constant(const void* data) const {
    return __ldg(static_cast<const Code*>(data) + offset);
  }
#endif
};

// Adds to a capture's gradient. Terms that follow each other often go to one element, so they are
// summed here first.
template <class T>
struct GradientAdder {
  T* gradient = nullptr;
  u32 number = 0;
  T sum = 0;

  // A hidden key has a `d_score` of 0, and its factor may be anything.
  HIPDNN_INLINE void add(u32 element_number, T d_score, T factor) {
    if (element_number != number) flush();
    number = element_number;
    sum += d_score == 0 ? 0 : d_score * factor;
  }

  HIPDNN_INLINE void flush() {
    if (sum != 0) add_atomically(gradient + number, sum);
    sum = 0;
  }

  static HIPDNN_INLINE void add_atomically(T* to, T value) {
#if defined(__CUDACC__)
    atomicAdd(to, value);
#elif defined(__HIP__)
    __hip_atomic_fetch_add(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
#else
    T seen, next;
    __atomic_load(to, &seen, __ATOMIC_RELAXED);
    do next = seen + value;
    while (!__atomic_compare_exchange(to, &seen, &next, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
#endif
  }
};

// The rest is for GPU kernels. The compiler drops the results that a kernel does not use, and finds
// once whatever several of a lane's scores share.

template <class T>
struct ScoreResults {
  T score, derivative;
  bool is_visible;
  int term_count;
  struct {
    int capture;
    u32 number;
    T factor;
  } terms[kMaxGradientTerms];
};

// One lane's additions to the gradients of all captures.
template <class T>
struct CaptureGradients {
  const Captures& captures;
  GradientAdder<T> adders[kMaxGradientTerms] = {};

  HIPDNN_INLINE void add(const ScoreResults<T>& results, T d_score) {
    HIPDNN_UNROLL
    for (int t = 0; t < kMaxGradientTerms; ++t) {
      if (t >= results.term_count) continue;
      adders[t].gradient = static_cast<T*>(captures.gradients[results.terms[t].capture]);
      adders[t].add(results.terms[t].number, d_score, results.terms[t].factor);
    }
  }

  HIPDNN_INLINE void flush() {
    HIPDNN_UNROLL
    for (GradientAdder<T>& adder : adders) adder.flush();
  }
};

}  // namespace hipdnn
