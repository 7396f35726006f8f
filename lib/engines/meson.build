sources += files('engine.cpp', 'epilogue.cpp', 'operand.cpp', 'plan.cpp')

subdir('attention')
subdir('cpu')
subdir('gpu')
subdir('hopper')
subdir('products')
