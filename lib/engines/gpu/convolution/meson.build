sources += files('convolution.cpp', 'depthwise.cpp', 'patches.cpp', 'shallow.cpp')
