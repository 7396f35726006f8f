sources += files(
  'attention.cpp',
  'convolution.cpp',
  'gemm_operands.cpp',
  'indexing.cpp',
  'matmul.cpp',
  'moe.cpp',
  'reduce.cpp',
)
