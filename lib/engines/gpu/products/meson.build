sources += files('convolution.cpp', 'gemm.cpp', 'matmul.cpp', 'step.cpp')
