sources += files('dequantize.cpp', 'factor.cpp', 'gemm.cpp', 'matmul.cpp', 'moe.cpp', 'tiles.cpp')
