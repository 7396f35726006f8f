// A pack holds the values of neighbouring elements, one in each lane. Its parts are vectors on the
// CPU and plain numbers on a GPU, so what is written with each() serves both.
//
// The routines see a device as a class, called Device there, with these members:
//
//   Real, Value, kWidth        the type to compute in, the pack of it, and the pack's lanes
//   kLevels                    of a Cascade: a thread with few terms needs only one
//   between                    one pack in lanes first..end - 1, and another in the rest
//   broadcast, first_lane      a number in every lane, and the number in lane 0
//   lane_numbers, exp2         0, 1, 2, ..., and 2^x in each lane
//   exp                        e^x in each lane
//   sqrt, for_each_group       for packs that have one value for each group
//   stage, op, is_centered     those of Args, which a GPU may know as it compiles
//   has<role>, type<role>      whether there is such a tensor, and its type
//   read<role>, write<role>    between a tensor and some lanes; other lanes read as 0
//   read_one<role>             an element, in every lane
//   read_real, write_real      likewise for the workspace
//   team, member               how many threads share a split, and which of them this is
//   is_across                  Grouping::across
//   reduce_lanes, reduce_team  combine a pack's lanes, and a team's packs, in a fixed order
//   any, any_team              whether some lane is not 0, and whether some team found one
//   has_result, emit           whether there is a main result; hands its lanes to the epilogue
//
// output_pack.h lists the rest.
#pragma once

#include "common/reduce/args.h"

// A lambda that GCC does not inline passes its packs through memory.
#if defined(HIPDNN_CPU_ISA)
#define HIPDNN_INLINE_LAMBDA __attribute__((always_inline))
#else
#define HIPDNN_INLINE_LAMBDA
#endif

namespace hipdnn::reduce {

template <class Part, int kParts>
struct Pack {
  Part at[kParts];
};

// Applies f part by part. It may use arithmetic, comparisons, &, | and ?:.
template <class F, class Part, int kParts, class... Others>
HIPDNN_INLINE Pack<Part, kParts> each(F f, const Pack<Part, kParts>& first,
                                      const Others&... others) {
  Pack<Part, kParts> result;
  HIPDNN_UNROLL
  for (int part = 0; part < kParts; ++part) result.at[part] = f(first.at[part], others.at[part]...);
  return result;
}

#define HIPDNN_PACK_OPERATOR(op)                                              \
  template <class Part, int kParts>                                           \
  HIPDNN_INLINE Pack<Part, kParts> operator op(const Pack<Part, kParts>& a,   \
                                               const Pack<Part, kParts>& b) { \
    return each([](const Part& x, const Part& y) { return x op y; }, a, b);   \
  }
HIPDNN_PACK_OPERATOR(+)
HIPDNN_PACK_OPERATOR(-)
HIPDNN_PACK_OPERATOR(*)
HIPDNN_PACK_OPERATOR(/)
#undef HIPDNN_PACK_OPERATOR

// The operators of reductions. A NaN on either side gives NaN.
struct Add {
  template <class Part>
  HIPDNN_INLINE Part operator()(Part a, Part b) const {
    return a + b;
  }
};
struct Multiply {
  template <class Part>
  HIPDNN_INLINE Part operator()(Part a, Part b) const {
    return a * b;
  }
};
struct Least {
  template <class Part>
  HIPDNN_INLINE Part operator()(Part a, Part b) const {
    return ((b < a) | (b != b)) ? b : a;
  }
};
struct Greatest {
  template <class Part>
  HIPDNN_INLINE Part operator()(Part a, Part b) const {
    return ((b > a) | (b != b)) ? b : a;
  }
#if defined(__CUDACC__) && __CUDA_ARCH__ >= 800
  // One instruction in place of three.
  HIPDNN_INLINE float operator()(float a, float b) const {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
};

// Lanes first, first + step, ... below `end`, and their elements offset, offset + stride, ...
struct Lanes {
  i64 offset, stride;
  int first, end, step;
};

template <Role kRole, class Device>
HIPDNN_INLINE bool has(const Device& device) {
  return device.template has<kRole>();
}

template <Role kRole, class Device>
HIPDNN_INLINE typename Device::Value read(Device& device, const Lanes& lanes) {
  return device.template read<kRole>(lanes);
}

// Where each tensor's element is.
struct Offsets {
  i64 of[kRoles];

  HIPDNN_INLINE void advance(const Axis& axis, i64 index) {
    HIPDNN_UNROLL
    for (int role = 0; role < kRoles; ++role) of[role] += index * axis.strides[role];
  }
};

}  // namespace hipdnn::reduce
