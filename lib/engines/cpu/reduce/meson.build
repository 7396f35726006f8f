sources += files('step.cpp')
