sources += files(
  'heuristic_plugin.cpp',
  'offers.cpp',
  'plugin.cpp',
  'plugin_engine.cpp',
  'plugin_library.cpp',
  'policies.cpp',
  'registry.cpp',
  'search_paths.cpp',
  'session.cpp',
  'tunings.cpp',
)
