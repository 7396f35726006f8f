sources += files('gemm.cpp', 'matmul.cpp', 'tiles.cpp')
