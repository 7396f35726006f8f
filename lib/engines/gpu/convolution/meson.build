sources += files('convolution.cpp', 'depthwise.cpp')
