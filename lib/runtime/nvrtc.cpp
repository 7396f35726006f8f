#include <dlfcn.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "runtime/compiler.hpp"
#include "support/error.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

constexpr int newest_major = 13;
constexpr int oldest_major = 12;
constexpr int kMostMinor = 19;

std::string advice(int major) {
  return concat("Install NVRTC with `pip install ",
                major >= 13 ? "\"hipdnn[cuda]\"" : "nvidia-cuda-nvrtc-cu12",
                "`, or set HIPDNN_NVRTC_LIBRARY to the path of libnvrtc.so.", major);
}

bool is_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

std::vector<Path> search_folders() {
  std::vector<Path> folders;
  for (const Path& packages : python_package_folders()) {
    folders.push_back(packages / "nvidia/cu13/lib");
    folders.push_back(packages / "nvidia/cuda_nvrtc/lib");
  }
  for (const Path& loaded : loaded_libraries("libnvrtc.so")) {
    folders.push_back(loaded.parent_path());
  }
  for (const Path root : {environment("CUDA_HOME"), environment("CUDA_PATH"),
                          environment("CONDA_PREFIX"), std::string("/usr/local/cuda")}) {
    if (!root.empty()) folders.insert(folders.end(), {root / "lib64", root / "lib"});
  }
  return folders;
}

Path builtins_beside(const Path& library, int major, int minor) {
  return library.parent_path() / concat("libnvrtc-builtins.so.", major, ".", minor);
}

// Without loading it, which is slow.
int minor_of(const Path& library, int major) {
  int minor = kMostMinor;
  while (minor > 0 && !is_file(builtins_beside(library, major, minor))) --minor;
  return minor;
}

// The newest, and of equals the first.
Path locate(int latest_major) {
  if (const Path chosen = environment("HIPDNN_NVRTC_LIBRARY"); !chosen.empty()) {
    if (is_file(chosen)) return std::filesystem::absolute(chosen);
    fail(HIPDNN_STATUS_NOT_INITIALIZED, "HIPDNN_NVRTC_LIBRARY is ", chosen,
         ", which is not a file. ", advice(latest_major));
  }
  std::vector<Path> names;
  for (int major = latest_major; major >= oldest_major; --major) {
    const Path& name = names.emplace_back(concat("libnvrtc.so.", major));
    std::vector<Path> found;
    for (const Path& folder : search_folders()) {
      if (is_file(folder / name)) found.push_back(folder / name);
    }
    if (!found.empty())
      return std::ranges::max(found, {}, [&](const Path& each) { return minor_of(each, major); });
  }
  return SharedLibrary(names, advice(latest_major)).path();  // on the dynamic loader's own path
}

class Nvrtc final : public Compiler {
 public:
  explicit Nvrtc(int latest_major)
      : advice_(advice(latest_major)), path_(locate(latest_major)), identity_(identity_of(path_)) {}

  const std::string& identity() const override { return identity_; }

  std::vector<std::string> options(const Target& target) const override {
    require_supported(target);
    // Only sm_90a has wgmma and setmaxnreg. Warning 177, an unused name, is normal in a specialised
    // kernel. The -v puts registers and spills in the log.
    return {"-arch=" + (target.arch == "sm_90" ? "sm_90a" : target.arch), "-std=c++17",
            "-default-device", "-diag-suppress=177", "-Xptxas=-v"};
  }

  Compilation compile(const std::string& text, const Target& target) const override {
    load();
    std::vector<std::string> all = options(target);
    // From 12.9 NVRTC keeps a cache of its own, for which it starts the driver.
    if (std::pair(major_, minor_) >= std::pair(12, 9)) all.push_back("--no-cache");
    return api_->compile(text, all);
  }

  void warn_if_slow(const Compilation& compilation) const override {
    const bool is_old = identity_.starts_with(concat("libnvrtc.so.", oldest_major));
    if (!is_old || compilation.log.find("instructions are serialized") == std::string::npos) return;
    std::call_once(warned_, [&] {
      log(HIPDNN_SEV_WARN, path_,
          " compiles some of Hopper's kernels to slow code. To get a newer one: ",
          "pip install --upgrade nvidia-cuda-nvrtc-cu12");
    });
  }

 private:
  void load() const {
    const std::lock_guard lock(mutex_);
    if (api_) return;
    const SharedLibrary library({path_}, advice_);
    library.function<RtcApi::Result(int*, int*)>("nvrtcVersion")(&major_, &minor_);
    // NVRTC opens this by its bare name, which in a wheel is on no search path.
    dlopen(builtins_beside(path_, major_, minor_).c_str(), RTLD_NOW | RTLD_LOCAL);
    api_.emplace(RtcApi{library, "nvrtc", "CUBIN"});
  }

  const std::string advice_;
  const Path path_;
  const std::string identity_;
  mutable std::mutex mutex_;
  mutable std::once_flag warned_;
  mutable std::optional<RtcApi> api_;
  mutable int major_ = 0;
  mutable int minor_ = 0;
};

}  // namespace

const Compiler& nvrtc(int driver_major) {
  if (driver_major == oldest_major) {
    static const Nvrtc& older = *new Nvrtc(oldest_major);
    return older;
  }
  static const Nvrtc& newest = *new Nvrtc(newest_major);
  return newest;
}

}  // namespace hipdnn
