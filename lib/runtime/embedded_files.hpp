// The files under kernels/common, kernels/gpu and kernels/hopper, as kernels/embed.py found them.
#pragma once

#include <span>
#include <string_view>

namespace hipdnn {

struct EmbeddedFile {
  std::string_view path;  // relative to kernels/, as an #include names it
  std::string_view text;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace hipdnn
