sources += files('convolution.cpp', 'gemm.cpp', 'matmul.cpp', 'scaled_matmul.cpp', 'step.cpp')
