// Compiled once for each instruction set.
#include "cpu/attention/kernels.h"

#include "cpu/attention/backward.h"
#include "cpu/attention/forward.h"
#include "cpu/epilogue.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
constexpr TypedKernels kTypedKernels = {
    .attention_forward = {ForwardWorkspace<T>::measure, run_forward<T>},
    .attention_backward = {BackwardWorkspace<T>::measure, run_backward<T>},
};

extern const ProductKernels kProductKernels;
extern const SweepKernels kSweepKernels;

const Kernels kKernels = {
    .in_float = kTypedKernels<float>,
    .in_double = kTypedKernels<double>,
    .pointwise = run_pointwise,
    .products = &kProductKernels,
    .sweeps = &kSweepKernels,
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
