sources += files('batches.cpp', 'patches.cpp', 'spread.cpp', 'step.cpp')
