sources += files(
  'builtin.cpp',
  'engine.cpp',
  'executable.cpp',
  'grouping.cpp',
  'knob_codec.cpp',
  'knobs.cpp',
  'plan.cpp',
  'planner.cpp',
  'prologues.cpp',
  'reshape.cpp',
  'saved_plan.cpp',
  'workspace.cpp',
)
