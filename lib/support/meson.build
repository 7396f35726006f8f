sources += files('error.cpp', 'log.cpp', 'log_callbacks.cpp', 'printable.cpp')
