sources += files('gemm.cpp', 'matmul.cpp', 'scaled_matmul.cpp', 'step.cpp')
