sources += files('problems.cpp', 'sweep.cpp')
