sources += files(
  'attention.cpp',
  'convolution.cpp',
  'gemm_operands.cpp',
  'matmul.cpp',
  'moe.cpp',
  'reduce.cpp',
)
