sources += files('error.cpp')
