sources += files('error.cpp', 'log.cpp')
