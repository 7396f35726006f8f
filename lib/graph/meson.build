schema = custom_target(
  'schema',
  input: meson.project_source_root() / 'tools' / 'generate_schema.py',
  output: [
    'operations.hpp',
    'operation_table.hpp',
    'enumerator_names.hpp',
    'rule_table.hpp',
    'graph.fbs',
  ],
  depfile: 'schema.d',
  command: [py, '@INPUT@', '@OUTDIR@'],
  install: true,
  install_dir: [false, false, false, false, package_dir],
  install_tag: 'python-runtime',
)

sources += [schema[0], schema[1], schema[2], schema[3]]
sources += files(
  'attention_rules.cpp',
  'binary_codec.cpp',
  'elementwise_rules.cpp',
  'finalize_rules.cpp',
  'graph.cpp',
  'inference.cpp',
  'json_codec.cpp',
  'json_reader.cpp',
  'json_writer.cpp',
  'matmul_rules.cpp',
  'norm_rules.cpp',
  'requirements.cpp',
  'results.cpp',
  'rules.cpp',
  'schema.cpp',
  'stored.cpp',
  'tensor.cpp',
  'window_rules.cpp',
)
