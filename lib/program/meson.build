sources += files('epilogue.cpp', 'fusion.cpp', 'operand.cpp', 'score_program.cpp', 'score_staging.cpp')
