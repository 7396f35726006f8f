sources += files('problem.cpp')
