#include "runtime/compiler.hpp"
#include "runtime/hip_api.hpp"
#include "support/error.hpp"

namespace hipdnn {
namespace {

using Release = std::pair<int, int>;

// The first ROCm release that knows `arch`, and the builtins that our kernels call.
Release first_release_for(const std::string& arch) {
  if (arch.starts_with("gfx115")) return {6, 2};
  if (arch.starts_with("gfx12")) return {6, 3};
  if (arch.starts_with("gfx95")) return {7, 0};
  return {6, 0};
}

Release release_of(const hip::Runtime& runtime) {
  int version = 0;
  runtime.hipRuntimeGetVersion(&version);
  return {version / 10'000'000, version / 100'000 % 100};
}

// The hipRTC that came with the runtime: beside it, or else inside it.
SharedLibrary open_hiprtc(const hip::Runtime& runtime) {
  const Path folder = runtime.library.path().parent_path();
  std::vector<Path> candidates = {folder / concat("libhiprtc.so.", release_of(runtime).first),
                                  folder / "libhiprtc.so"};
  if (runtime.library.has("hiprtcCreateProgram")) candidates.push_back(runtime.library.path());
  return {candidates, "Install ROCm's hipRTC (libhiprtc.so) beside libamdhip64.so"};
}

class Hiprtc final : public Compiler {
 public:
  explicit Hiprtc(const hip::Runtime& runtime)
      : release_(release_of(runtime)),
        api_{open_hiprtc(runtime), "hiprtc", "Code"},
        identity_(concat("ROCm ", release_.first, ".", release_.second, " ",
                         identity_of(api_.library.path()))) {}

  const std::string& identity() const override { return identity_; }

  // hipRTC ends the process when it is given a target that it does not know.
  std::vector<std::string> options(const Target& target) const override {
    require_supported(target);
    if (const Release needed = first_release_for(target.arch); release_ < needed) {
      unsupported("the hipRTC of ROCm ", release_.first, ".", release_.second,
                  " cannot compile for ", target.arch, ". Install ROCm ", needed.first, ".",
                  needed.second, " or later, or set HIPDNN_HIP_LIBRARY to its libamdhip64.so");
    }
    return {"--offload-arch=" + target.arch, "-std=c++17", "-O3"};
  }

  Compilation compile(const std::string& text, const Target& target) const override {
    return api_.compile(text, options(target));
  }

 private:
  const Release release_;
  const RtcApi api_;
  const std::string identity_;
};

}  // namespace

const Compiler& hiprtc() {
  static const Hiprtc& compiler = *new Hiprtc(hip::runtime());
  return compiler;
}

}  // namespace hipdnn
