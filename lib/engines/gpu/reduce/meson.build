sources += files('batches.cpp', 'flat_planes.cpp', 'step.cpp', 'tiled_pooling.cpp')
