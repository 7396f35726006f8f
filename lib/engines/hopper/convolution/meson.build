sources += files(
  'filter_gradient.cpp',
  'planes.cpp',
  'sliding.cpp',
  'staging.cpp',
  'step.cpp',
  'windows.cpp',
)
