// Compiled once for each instruction set.
#include "cpu/attention/kernels.h"

#include "cpu/attention/backward.h"
#include "cpu/attention/forward.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class T>
constexpr TypedKernels kTypedKernels = {
    .attention_forward = {ForwardWorkspace<T>::measure, run_forward<T>},
    .attention_backward = {BackwardWorkspace<T>::measure, run_backward<T>},
};

extern const TypedKernels kFloatAttention = kTypedKernels<float>;
extern const TypedKernels kDoubleAttention = kTypedKernels<double>;

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
