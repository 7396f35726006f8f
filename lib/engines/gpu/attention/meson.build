sources += files(
  'append.cpp',
  'attention.cpp',
  'backward.cpp',
  'config.cpp',
  'forward.cpp',
  'passes.cpp',
  'tiles.cpp',
)
