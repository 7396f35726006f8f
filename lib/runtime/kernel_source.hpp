// GPU kernels as text: what an engine asks to have compiled.
#pragma once

#include <string>

namespace hipdnn {

struct KernelSource {
  // The extern "C" entry point. It takes one struct by value.
  std::string name;
  // A config struct and an #include of a file under kernels/. It holds nothing that varies with the
  // batch or the lengths, and no name or uid from the graph.
  std::string text;
  // The dynamic shared memory that its launches ask for, which `hipdnn compile` reports.
  unsigned shared_bytes = 0;
  // Only other shapes, or misaligned pointers, launch it. The knob `lazy` puts off compiling these.
  bool is_spare = false;
};

// `source.text` with each #include replaced, once, by the file embedded at build time. A file
// such as gpu/ptx.h is guarded there by the macro HIPDNN_FILE_GPU_PTX_H.
std::string self_contained(const KernelSource& source);

}  // namespace hipdnn
