sources += files(
  'dequantize.cpp',
  'factor.cpp',
  'gemm.cpp',
  'matmul.cpp',
  'moe.cpp',
  'result_access.cpp',
  'tiles.cpp',
)
