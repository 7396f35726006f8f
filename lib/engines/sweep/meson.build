sources += files('problems.cpp', 'prologues.cpp', 'sweep.cpp')
