#include "runtime/kernel_cache.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include "runtime/cache_folder.hpp"
#include "runtime/cpus.hpp"
#include "support/log.hpp"
#include "support/printable.hpp"

namespace hipdnn {
namespace {

Compilation compile_one(const KernelSource& source, const Target& target,
                        const Compiler& compiler) {
  std::string text = "// " + compiler.identity() + ":";
  for (const std::string& option : compiler.options(target)) text.append(" ").append(option);
  text.append("\n").append(self_contained(source));

  const uint64_t limit_bytes = cache_limit_bytes();
  CacheEntry entry(cache_folder(), source.name + "-" + target.arch, text);
  if (auto stored = entry.read()) return *stored;
  entry.lock();
  if (auto stored = entry.read()) return *stored;

  log(HIPDNN_SEV_INFO, "compiling ", source.name, " for ", target.arch, " with ",
      compiler.identity());
  Compilation compilation = compiler.compile(text, target);
  compilation.is_cached = entry.write(compilation);
  if (compilation.is_cached) trim_cache(cache_folder(), limit_bytes);
  if (compilation.binary.empty()) {
    // The path comes before the log, which the C ABI may cut short.
    const std::string source_advice =
        compilation.is_cached ? "Its source is " + entry.source_path().string() + ", beside the log"
                              : "To keep its source, set HIPDNN_CACHE_DIR to a writable folder";
    throw DetailedError(HIPDNN_STATUS_INTERNAL_ERROR,
                        concat("kernel ", source.name, " does not compile for ", target.arch, ". ",
                               source_advice, ":"),
                        compilation.log);
  }
  if (!compilation.is_cached) log(HIPDNN_SEV_WARN, unwritable_cache_message());
  return compilation;
}

}  // namespace

std::string unwritable_cache_message() {
  return concat("the kernel cache ", cache_folder(),
                " cannot be written: set HIPDNN_CACHE_DIR to a writable folder");
}

std::vector<Compilation> compile_cached(std::span<const KernelSource> sources, const Target& target,
                                        const Compiler& compiler) {
  std::vector<Compilation> compilations(sources.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < sources.size(); i = next++) {
      compilations[i] = compile_one(sources[i], target, compiler);
      compiler.warn_if_slow(compilations[i]);
    }
  };
  std::vector<std::future<void>> workers;  // a future waits for its thread when it is destroyed
  try {
    const size_t threads = std::min<size_t>(sources.size(), usable_cpu_count());
    for (size_t i = 1; i < threads; ++i) {
      workers.push_back(std::async(std::launch::async, [&, cpus = usable_cpus()] {
        sched_setaffinity(0, sizeof cpus, &cpus);
        work();
      }));
    }
  } catch (const std::system_error&) {
    // The system has no more threads to give. Those that exist do the same work.
  }
  work();
  for (std::future<void>& worker : workers) worker.get();
  return compilations;
}

}  // namespace hipdnn
