sources += files(
  'attention.cpp',
  'backward.cpp',
  'forward.cpp',
  'forward_tiles.cpp',
  'layout.cpp',
  'serving.cpp',
  'tile_counters.cpp',
)
