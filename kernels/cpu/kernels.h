// What the CPU engine sees of its kernels: one table of them for each instruction set.
#pragma once

#include "common/epilogue.h"

namespace hipdnn::cpu {

struct TypedKernels;     // cpu/attention/kernels.h
struct GemmKernels;      // cpu/gemm/kernels.h
struct IndexingKernels;  // cpu/indexing.h
struct ReduceKernels;    // cpu/reduce/kernels.h

struct Kernels {
  const TypedKernels &in_float, &in_double;
  void (*pointwise)(const EpilogueArgs& args, i64 first, i64 count);
  const GemmKernels* gemms;
  const ReduceKernels* reduce;
  const IndexingKernels* indexing;
};

namespace baseline {
extern const Kernels kKernels;
}
namespace avx2 {
extern const Kernels kKernels;
}
namespace avx512 {
extern const Kernels kKernels;
}

}  // namespace hipdnn::cpu
