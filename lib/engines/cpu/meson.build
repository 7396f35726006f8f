sources += files('families.cpp', 'pointwise.cpp')
sources += files('product_tiling.cpp', 'products.cpp')
sources += files('attention.cpp', 'attention_tiling.cpp', 'isa.cpp', '../../runtime/thread_pool.cpp')
sources += files('sweep.cpp')
