sources += files('engine.cpp', 'plan.cpp')

subdir('attention')
subdir('cpu')
subdir('gpu')
subdir('hopper')
