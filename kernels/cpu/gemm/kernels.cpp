// Compiled once for each instruction set.
#include "cpu/gemm/kernels.h"

#include "cpu/convolution/convolution.h"
#include "cpu/convolution/depthwise.h"
#include "cpu/convolution/winograd.h"
#include "cpu/gemm/matmul.h"
#include "cpu/gemm/moe.h"
#if defined(__AVX2__)
#include "cpu/convolution/thin.h"
#endif

namespace hipdnn::cpu::HIPDNN_CPU_ISA {

template <class Job, class T>
WorkspaceBytes measure_gemms(const Job& job) {
  return GemmWorkspace<T>::measure(job);
}

template <class T>
constexpr TypedGemmKernels kTypedGemmKernels = {
    .element_bytes = sizeof(T),
    .lanes = kLanes<T>,
    .micro_rows = kMicroRows,
    .micro_vectors = kMicroVectors,
    .are_pairs_faster = [] { return kMayPair<T> && are_pairs_faster(); },
    .matmul = {measure_gemms<MatmulJob, T>, run_gemms<T, MatmulGemm<T>>},
    .convolution = {measure_gemms<ConvolutionJob, T>, run_gemms<T, ConvolutionGemm<T>>},
    .planar_convolution = {measure_gemms<ConvolutionJob, T>, run_gemms<T, PlanarGemm<T>>},
    .filter_gradient = {measure_gemms<ConvolutionJob, T>, run_gemms<T, FilterGradientGemm<T>>},
    .depthwise = {DepthwiseWorkspace<T>::measure, run_depthwise<T>},
    .depthwise_filter_gradient = {DepthwiseWorkspace<T>::measure, run_depthwise_filter_gradient<T>},
    .moe = {measure_gemms<MoeJob, T>, run_moe<T>},
    .moe_backward = {measure_gemms<MoeJob, T>, run_gemms<T, MoeBackwardGemm<T>>},
};

extern const GemmKernels kGemmKernels = {
    .in_float = kTypedGemmKernels<float>,
    .in_double = kTypedGemmKernels<double>,
    .winograd = {WinogradWorkspace::measure, run_winograd},
#if defined(__AVX2__)
    .thin = {ThinWorkspace::measure, run_thin},
    .thin_filter_gradient = {ThinWorkspace::measure, run_thin_filter_gradient},
#endif
};

}  // namespace hipdnn::cpu::HIPDNN_CPU_ISA
