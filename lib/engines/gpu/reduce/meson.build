sources += files('batches.cpp', 'columns.cpp', 'flat_planes.cpp', 'step.cpp', 'tiled_pooling.cpp')
