// Where libhipdnn_backend.so lies. Plugins and compilers are looked for from there.
#pragma once

#include <filesystem>

namespace hipdnn {

// Absolute, so that it never follows the working directory.
const std::filesystem::path& library_folder();

}  // namespace hipdnn
