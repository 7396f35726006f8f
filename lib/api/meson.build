commit = 'unknown'
git = find_program('git', required: false)
if git.found() and import('fs').exists(meson.project_source_root() / '.git')
  head = run_command(git, 'rev-parse', '--short', 'HEAD', check: false)
  commit = head.returncode() == 0 ? head.stdout().strip() : commit
endif

generated += configure_file(
  input: 'version.cpp.in',
  output: 'version.cpp',
  configuration: {'VERSION': meson.project_version(), 'COMMIT': commit},
)
sources += files(
  'boundary.cpp',
  'compile.cpp',
  'descriptors.cpp',
  'graphs.cpp',
  'handle.cpp',
  'logging.cpp',
  'plans.cpp',
  'plugins.cpp',
  'system.cpp',
  'tuning.cpp',
)
