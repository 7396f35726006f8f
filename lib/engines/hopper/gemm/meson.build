sources += files(
  'dequantize.cpp',
  'few_rows.cpp',
  'gemm.cpp',
  'matmul.cpp',
  'moe.cpp',
  'operand.cpp',
  'result_access.cpp',
  'tiles.cpp',
)
