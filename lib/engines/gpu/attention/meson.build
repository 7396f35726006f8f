sources += files(
  'attention.cpp',
  'backward.cpp',
  'config.cpp',
  'forward.cpp',
  'passes.cpp',
  'tiles.cpp',
)
