// Sequences of calls that a careless program might make: in any order, on any descriptor, with any
// names, types, counts and values. It only never lies about its memory.
#pragma once

#include <string_view>

namespace client {

// `script` chooses the calls and their arguments.
void make_calls(std::string_view script);

}  // namespace client
