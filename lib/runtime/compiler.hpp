// NVRTC and hipRTC behind one interface.
#pragma once

#include <string>
#include <vector>

#include "runtime/shared_library.hpp"
#include "runtime/target.hpp"

namespace hipdnn {

struct Compilation {
  std::string binary;  // a cubin or an AMD code object; empty when compiling failed
  std::string log;
  bool is_cached = false;  // the disk cache holds it
};

// What a compiled kernel takes of a GPU, as its compiler reports it.
struct KernelUsage {
  unsigned registers = 0;  // per thread; on AMD, vector registers
  unsigned static_shared_bytes = 0;
  unsigned spill_bytes = 0;  // per thread
  unsigned stack_bytes = 0;  // per thread: spills, and arrays that did not fit in registers
};

KernelUsage usage_of(const Compilation& compilation, const std::string& name, Platform platform);

class Compiler {
 public:
  virtual ~Compiler() = default;

  // Names this build of the compiler in cache keys.
  virtual const std::string& identity() const = 0;
  // Throws unsupported() for a target that it cannot compile for.
  virtual std::vector<std::string> options(const Target& target) const = 0;
  virtual Compilation compile(const std::string& text, const Target& target) const = 0;
  // Once in a process, if a newer version would make much faster code.
  virtual void warn_if_slow(const Compilation&) const {}
};

// Each throws, saying what to install, when the compiler is missing. NVRTC is only located here: it
// takes long to load, so that waits for the first cache miss. A CUDA driver runs nothing from an
// NVRTC of a later major version than `driver_major`, which is 0 when there is no driver.
const Compiler& nvrtc(int driver_major = 0);
const Compiler& hiprtc();

// The calls that the two compilers share, which differ only in their names.
struct RtcApi {
  using Result = int;
  using Program = struct OpaqueProgram*;

  const SharedLibrary library;
  const std::string prefix;       // "nvrtc" or "hiprtc"
  const std::string binary_name;  // "CUBIN" or "Code"

  template <class Signature>
  Signature* import(const std::string& name) const {
    return library.function<Signature>(prefix + name);
  }

  using Create = Result(Program*, const char*, const char*, int, const char**, const char**);
  using Compile = Result(Program, int, const char**);
  using GetSize = Result(Program, size_t*);
  using GetBytes = Result(Program, char*);
  using Destroy = Result(Program*);
  using GetErrorString = const char*(Result);

  Compilation compile(const std::string& text, const std::vector<std::string>& options) const;
};

// A library's file name and size, which tell its builds apart wherever they are installed.
std::string identity_of(const Path& library);

}  // namespace hipdnn
