// The C++ frontend, with the names of AMD's hipDNN. It is C++17 and header-only. Graphs go to the
// library as drafts (see hipdnn_ext.h), and the library infers their shapes and applies the rules.
// The build writes hipdnn_frontend/generated/ from the operations' Python declarations.
#pragma once

#include <hipdnn_frontend/version.h>

#include <hipdnn_frontend/Error.hpp>
#include <hipdnn_frontend/Graph.hpp>
#include <hipdnn_frontend/Handle.hpp>
#include <hipdnn_frontend/PluginPaths.hpp>
#include <hipdnn_frontend/Types.hpp>

namespace hipdnn_frontend {

// The frontend writes to the library's log, which needs no setting up.
inline int initializeFrontendLogging() { return 0; }

}  // namespace hipdnn_frontend
