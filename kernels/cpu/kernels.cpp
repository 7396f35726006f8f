// Compiled once for each instruction set.
#include "cpu/kernels.h"

#include "cpu/epilogue.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

extern const TypedKernels kFloatAttention, kDoubleAttention;
extern const GemmKernels kGemmKernels;
extern const ReduceKernels kReduceKernels;
extern const IndexingKernels kIndexingKernels;

constinit const Kernels kKernels = {
    .in_float = kFloatAttention,
    .in_double = kDoubleAttention,
    .pointwise = run_pointwise,
    .gemms = &kGemmKernels,
    .reduce = &kReduceKernels,
    .indexing = &kIndexingKernels,
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
