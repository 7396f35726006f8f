// Compiled once for each instruction set.
#include "cpu/gemm/kernels.h"

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/depthwise.h"
#include "cpu/convolution/winograd.h"
#include "cpu/gemm/matmul.h"
#include "cpu/gemm/moe.h"

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class Job, class T>
WorkspaceBytes measure_products(const Job& job) {
  return ProductWorkspace<T>::measure(job);
}

template <class T>
constexpr TypedProductKernels kTypedProductKernels = {
    .element_bytes = sizeof(T),
    .lanes = kLanes<T>,
    .micro_rows = kMicroRows,
    .micro_vectors = kMicroVectors,
    .matmul = {measure_products<MatmulJob, T>, run_products<T, MatmulProduct<T>>},
    .convolution = {measure_products<ConvolutionJob, T>, run_products<T, ConvolutionProduct<T>>},
    .filter_gradient = {measure_products<ConvolutionJob, T>,
                        run_products<T, FilterGradientProduct<T>>},
    .depthwise = {DepthwiseWorkspace<T>::measure, run_depthwise<T>},
    .depthwise_filter_gradient = {DepthwiseWorkspace<T>::measure, run_depthwise_filter_gradient<T>},
    .moe = {measure_products<MoeJob, T>, run_moe<T>},
    .moe_backward = {measure_products<MoeJob, T>, run_products<T, MoeBackwardProduct<T>>},
};

extern const ProductKernels kProductKernels = {
    .in_float = kTypedProductKernels<float>,
    .in_double = kTypedProductKernels<double>,
    .winograd = {WinogradWorkspace::measure, run_winograd}};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
