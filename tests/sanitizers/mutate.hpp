// Changes to a graph that tend to leave it valid, which changes to its bytes seldom do.
#pragma once

#include <string>

namespace client {

// `text` is a graph in JSON, as the library writes it.
std::string mutated(const std::string& text, unsigned seed);

}  // namespace client
