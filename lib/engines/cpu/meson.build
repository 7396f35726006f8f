sources += files('families.cpp', 'isa.cpp', 'pointwise.cpp')
subdir('attention')
subdir('gemm')
subdir('reduce')
