sources += files(
  'dequantize.cpp',
  'gemm.cpp',
  'matmul.cpp',
  'moe.cpp',
  'operand.cpp',
  'result_access.cpp',
  'tiles.cpp',
)
