sources += files('steps.cpp', 'tiling.cpp')
