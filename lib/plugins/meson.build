sources += files(
  'offers.cpp',
  'plugin.cpp',
  'plugin_engine.cpp',
  'policies.cpp',
  'registry.cpp',
  'search_paths.cpp',
  'session.cpp',
  'tunings.cpp',
)
