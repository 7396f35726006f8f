sources += files('families.cpp')
sources += files('attention.cpp', 'attention_tiling.cpp', 'isa.cpp', '../../runtime/thread_pool.cpp')
