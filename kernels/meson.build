subdir('cpu')

generated += custom_target(
  input: 'embed.py',
  output: 'embedded_files.cpp',
  depfile: 'embedded_files.d',
  command: [py, '@INPUT@', '@OUTPUT@', '@DEPFILE@'],
)
