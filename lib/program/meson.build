sources += files('epilogue.cpp', 'fusion.cpp', 'operand.cpp')
