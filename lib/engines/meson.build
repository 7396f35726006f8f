sources += files(
  'engine.cpp',
  'epilogue.cpp',
  'fusion.cpp',
  'grouping.cpp',
  'operand.cpp',
  'plan.cpp',
  'planner.cpp',
  'workspace.cpp',
)

subdir('attention')
subdir('cpu')
subdir('gpu')
subdir('hopper')
subdir('sweep')
subdir('products')
