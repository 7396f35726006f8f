sources += files('families.cpp', 'wgmma_text.cpp')
subdir('attention')
subdir('convolution')
subdir('gemm')
