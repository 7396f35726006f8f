sources += files('staging.cpp', 'step.cpp', 'windows.cpp')
sources += files('filter_gradient.cpp', 'planes.cpp', 'sliding.cpp')
