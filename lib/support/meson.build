sources += files('error.cpp', 'library_folder.cpp', 'log.cpp', 'log_callbacks.cpp', 'printable.cpp')
