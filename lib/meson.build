subdir('support')
subdir('runtime')
subdir('graph')
subdir('program')
subdir('problems')
subdir('engines')
subdir('planner')
subdir('plugins')
subdir('descriptors')
subdir('api')

exports = meson.current_source_dir() / 'exports.map'
backend = shared_library(
  'hipdnn_backend',
  sources,
  include_directories: includes,
  cpp_pch: 'pch/standard.hpp',
  # -O3 takes longer to compile, and this code gains nothing from it.
  override_options: get_option('optimization') == '3' ? ['optimization=2'] : [],
  link_whole: static_parts,
  dependencies: [dependency('threads'), dependency('dl')],
  gnu_symbol_visibility: 'inlineshidden',
  # The thread pool outlives dlclose, so the library's code must too.
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
  link_depends: exports,
  install: true,
  install_dir: package_dir,
  install_tag: 'python-runtime',
)
