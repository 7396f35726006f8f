sources += files('convolution.cpp', 'depthwise.cpp', 'gemm.cpp', 'step.cpp')
sources += files('matmul.cpp', 'scaled_matmul.cpp')
