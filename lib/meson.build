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

# A folder's files are compiled together, which halves the time: they instantiate much the same
# templates. So a name that a file keeps to itself must still be unique in its folder.
fs = import('fs')
folders = {}
foreach source : sources
  path = fs.relative_to(source, meson.current_source_dir())
  folder = fs.parent(path)
  folders += {folder: folders.get(folder, '') + f'#include "@path@"\n'}
endforeach
units = []
foreach folder, lines : folders
  units += configure_file(
    input: 'unit.cpp.in',
    output: folder.underscorify() + '.cpp',
    configuration: {'INCLUDES': lines},
  )
endforeach

exports = meson.current_source_dir() / 'exports.map'
backend = shared_library(
  'hipdnn_backend',
  units + generated,
  include_directories: includes,
  cpp_pch: 'pch/standard.hpp',
  # More takes longer to compile, and makes neither planning nor a call faster.
  override_options: get_option('optimization') == '3' ? ['optimization=1'] : [],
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
