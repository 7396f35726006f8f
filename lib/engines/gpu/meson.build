sources += files('attention.cpp')
