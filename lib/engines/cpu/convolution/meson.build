sources += files('step.cpp', 'tiling.cpp')
