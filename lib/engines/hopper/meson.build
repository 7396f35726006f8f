sources += files('families.cpp')
sources += files(
  'attention.cpp',
  'attention_backward.cpp',
  'attention_forward.cpp',
  'attention_forward_tiles.cpp',
  'attention_layout.cpp',
  'tile_counters.cpp',
  'wgmma_text.cpp',
)
subdir('convolution')
subdir('products')
