sources += files('families.cpp', 'pointwise.cpp')
sources += files('attention.cpp', 'backward.cpp', 'config.cpp', 'forward.cpp', 'passes.cpp', 'tiles.cpp')
sources += files('batches.cpp', 'patches.cpp', 'spread.cpp', 'sweep.cpp')
subdir('products')
