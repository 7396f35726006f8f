sources += files(
  'compiler.cpp',
  'cuda_device.cpp',
  'device.cpp',
  'gpu_device.cpp',
  'hip_device.cpp',
  'hiprtc.cpp',
  'kernel_cache.cpp',
  'kernel_source.cpp',
  'nvrtc.cpp',
  'shared_library.cpp',
  'target.cpp',
  'tensor_map.cpp',
)
