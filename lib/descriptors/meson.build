sources += files(
  'attribute.cpp',
  'descriptor.cpp',
  'engine_descriptors.cpp',
  'execution_descriptors.cpp',
  'graph_descriptors.cpp',
  'graph_dump.cpp',
  'knob_descriptors.cpp',
  'names.cpp',
  'profiling_descriptor.cpp',
)
