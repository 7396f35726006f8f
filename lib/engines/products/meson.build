sources += files('convolution.cpp', 'matmul.cpp', 'moe.cpp', 'operands.cpp')
