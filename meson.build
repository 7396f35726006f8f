project(
  'hipdnn',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release'],
)

cpp = meson.get_compiler('cpp')
py = import('python').find_installation(pure: false)
package_dir = py.get_install_dir() / 'hipdnn'

# Each folder adds its files to these.
sources = []
static_parts = []

# Header-only dependencies come from their Python packages, else from the system.
header_args = []
foreach package, header : {'flatc': 'flatbuffers/flatbuffers.h', 'nlohmann_json': 'nlohmann/json.hpp'}
  found = run_command(py, '-c', f'import @package@ as p; print(p.__path__[0])', check: false)
  if found.returncode() == 0
    header_args += ['-isystem', found.stdout().strip() / 'include']
  endif
  cpp.has_header(header, args: header_args, required: true)
endforeach
add_project_arguments(header_args, '-Wno-missing-field-initializers', language: 'cpp')
includes = include_directories('include', 'lib', 'kernels')

subdir('kernels')
subdir('lib')
subdir('packaging')

sanitizer = meson.get_external_property('sanitizer', '')
if sanitizer != ''
  subdir('tests/sanitizers')
endif

foreach package : ['hipdnn', 'hipdnn_frontend']
  install_subdir(
    'python' / package,
    install_dir: py.get_install_dir(),
    install_tag: 'python-runtime',
    exclude_directories: ['__pycache__'],
  )
endforeach
