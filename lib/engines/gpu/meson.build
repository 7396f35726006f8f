# The steps call AttentionProblem::bind, so they link only beside its definition.
if import('fs').exists('../attention/problem.cpp')
  sources += files('attention.cpp', 'backward.cpp', 'config.cpp', 'forward.cpp', 'passes.cpp', 'tiles.cpp')
endif
