project(
  'hipdnn',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.3',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release'],
)

cpp = meson.get_compiler('cpp')
# The loops that a GPU unrolls whole may have no fixed count on the host, which clang would warn of.
add_project_arguments(cpp.get_supported_arguments('-Wno-pass-failed'), language: 'cpp')
py = import('python').find_installation(pure: false)
package_dir = py.get_install_dir() / 'hipdnn'

# Each folder adds its files to these.
sources = []
generated = []
static_parts = []

# Header-only dependencies come from the system or from Python's conda environment. Where those have
# none that is recent enough, they come from a Python package.
header_args = ['-idirafter', py.get_variable('prefix') / 'include']
foreach package, needed : {
  'flatc': ['flatbuffers/base.h', 'FLATBUFFERS_VERSION_MAJOR >= 2', 'libflatbuffers-dev'],
  'nlohmann_json': ['nlohmann/json_fwd.hpp', 'NLOHMANN_JSON_VERSION_MINOR >= 11', 'nlohmann-json3-dev'],
}
  check = '#include <@0@>\nstatic_assert(@1@, "");'.format(needed[0], needed[1])
  if not cpp.compiles(check, args: header_args, name: 'an installed ' + needed[0])
    found = run_command(py, '-c', f'import @package@ as p; print(p.__path__[0])', check: false)
    assert(found.returncode() == 0, '@0@ is missing or too old: install @1@'.format(needed[0], needed[2]))
    header_args += ['-isystem', found.stdout().strip() / 'include']
  endif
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
