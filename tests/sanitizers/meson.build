# Built only with address.ini or thread.ini. The programs hold the library's objects, and so can
# plan for GPUs that are not there.
program_options = {
  'objects': backend.extract_all_objects(recursive: false),
  'link_whole': static_parts,
  'include_directories': includes,
  'dependencies': [dependency('threads'), dependency('dl')],
}

# The harness is not what is tested, and its coverage would mislead the fuzzer.
golden = meson.project_source_root() / 'tests/serialization/golden'
harness_args = ['-fno-sanitize=all', f'-DGOLDEN_FOLDER="@golden@"']
exercise = static_library(
  'exercise',
  ['exercise.cpp', schema[0]],
  cpp_args: harness_args,
  include_directories: includes,
)
program_options += {'cpp_args': harness_args, 'link_with': exercise}

if sanitizer == 'thread'
  executable('threads', 'threads.cpp', kwargs: program_options)
else
  executable(
    'fuzz',
    ['fuzz.cpp', 'calls.cpp', 'mutate.cpp', schema[2]],
    link_args: '-fsanitize=fuzzer',
    kwargs: program_options,
  )
  # It has its own operator new.
  executable(
    'out_of_memory',
    'out_of_memory.cpp',
    link_args: '-fno-sanitize-link-c++-runtime',
    kwargs: program_options,
  )
endif
