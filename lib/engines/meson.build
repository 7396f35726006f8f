sources += files(
  'builtin.cpp',
  'engine.cpp',
  'epilogue.cpp',
  'executable.cpp',
  'fusion.cpp',
  'grouping.cpp',
  'knob_codec.cpp',
  'knobs.cpp',
  'operand.cpp',
  'plan.cpp',
  'planner.cpp',
  'reshape.cpp',
  'saved_plan.cpp',
  'workspace.cpp',
)

subdir('attention')
subdir('cpu')
subdir('gpu')
subdir('hopper')
subdir('sweep')
subdir('products')
