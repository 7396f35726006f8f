// Changes to a graph that tend to leave it valid, which changes to its bytes seldom do.
#pragma once

#include <string>

namespace client {

// `text` is a graph in JSON, as the library writes it.
std::string mutated(const std::string& text, unsigned seed);

// A draft with some of its tensors' dims, strides and types taken out.
std::string with_gaps(const std::string& draft, unsigned seed);

}  // namespace client
