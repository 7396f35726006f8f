sources += files(
  'attention.cpp',
  'backward.cpp',
  'backward_routes.cpp',
  'forward.cpp',
  'forward_tiles.cpp',
  'inputs.cpp',
  'layout.cpp',
  'serving.cpp',
  'tile_counters.cpp',
)
