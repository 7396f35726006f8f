#include "runtime/kernel_cache.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <fstream>
#include <future>
#include <optional>

#include "support/log.hpp"

namespace hipdnn {
namespace {

namespace fs = std::filesystem;

// Empty when the user has no home.
Path cache_folder() {
  if (const Path chosen = environment("HIPDNN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const Path base = environment("XDG_CACHE_HOME"); base.is_absolute()) return base / "hipdnn";
  if (const Path home = environment("HOME"); !home.empty()) return home / ".cache/hipdnn";
  return {};
}

// FNV-1a. A collision of keys is only a miss, since a hit compares the whole source.
std::string hash_of(std::string_view bytes) {
  uint64_t hash = 0xcbf29ce484222325;
  for (unsigned char byte : bytes) hash = (hash ^ byte) * 0x100000001b3;
  return concat(std::hex, hash);
}

std::string checksum_of(const Compilation& compilation) {
  return hash_of(compilation.binary) + hash_of(compilation.log);
}

// Empty for a file that cannot be read.
std::string read_file(const Path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

bool write_file(const Path& path, const std::string& bytes) {
  std::ofstream file(path, std::ios::binary);
  file << bytes;
  file.close();
  return file.good();
}

// An entry is code that we will run, so it must be the user's or root's, and closed to others.
bool is_trusted(const Path& entry) {
  struct stat status;
  return lstat(entry.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         (status.st_uid == geteuid() || status.st_uid == 0) &&
         (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
}

std::optional<Compilation> read_entry(const Path& entry, const std::string& text) {
  if (!is_trusted(entry) || read_file(entry / "source.hip") != text) return std::nullopt;
  Compilation stored{read_file(entry / "binary"), read_file(entry / "log"), true};
  if (stored.binary.empty() || read_file(entry / "checksum") != checksum_of(stored)) {
    return std::nullopt;
  }
  return stored;
}

// The entry appears whole or not at all. False when it could not be written.
bool write_entry(const Path& entry, const std::string& text, const Compilation& compilation) {
  std::string name = entry.string() + ".XXXXXX";
  if (!mkdtemp(name.data())) return false;
  const Path draft = name;
  std::error_code ignored;
  bool written = write_file(draft / "source.hip", text) &&
                 write_file(draft / "binary", compilation.binary) &&
                 write_file(draft / "log", compilation.log) &&
                 write_file(draft / "checksum", checksum_of(compilation));
  if (written) {
    fs::remove_all(entry, ignored);  // a corrupt or failed one
    written = rename(draft.c_str(), entry.c_str()) == 0;
  }
  if (!written) fs::remove_all(draft, ignored);
  return written;
}

void make_private_folder(const Path& folder) {
  if (mkdir(folder.c_str(), 0700) != 0 && errno == ENOENT && folder.has_parent_path()) {
    make_private_folder(folder.parent_path());
    mkdir(folder.c_str(), 0700);
  }
}

// Makes other threads and processes wait for one compile of an entry. It only saves work, so a
// lock that cannot be taken is done without.
class EntryLock {
 public:
  explicit EntryLock(const Path& entry)
      : path_(entry.string() + ".lock"),
        file_(open(path_.c_str(), O_CREAT | O_RDWR | O_CLOEXEC | O_NOFOLLOW, 0600)) {
    while (file_ >= 0 && flock(file_, LOCK_EX) != 0 && errno == EINTR) {
    }
  }
  EntryLock(const EntryLock&) = delete;
  ~EntryLock() {
    if (file_ < 0) return;
    unlink(path_.c_str());
    flock(file_, LOCK_UN);  // closing is not enough, as a forked child may share the descriptor
    close(file_);
  }

 private:
  const std::string path_;
  const int file_;
};

Compilation compile_one(const KernelSource& source, const Target& target,
                        const Compiler& compiler) {
  std::string text = "// " + compiler.identity() + ":";
  for (const std::string& option : compiler.options(target)) text.append(" ").append(option);
  text.append("\n").append(self_contained(source));

  const Path folder = cache_folder();
  const Path entry = folder / concat(source.name, "-", target.arch, "-", hash_of(text));
  std::optional<EntryLock> lock;
  if (!folder.empty()) {
    if (auto stored = read_entry(entry, text)) return *stored;
    make_private_folder(folder);
    lock.emplace(entry);
    if (auto stored = read_entry(entry, text)) return *stored;
  }

  log(HIPDNN_SEV_INFO, "compiling ", source.name, " for ", target.arch, " with ",
      compiler.identity());
  Compilation compilation = compiler.compile(text, target);
  compilation.is_cached = !folder.empty() && write_entry(entry, text, compilation);
  if (compilation.binary.empty()) {
    // The path comes before the log, which the C ABI may cut short.
    fail(HIPDNN_STATUS_INTERNAL_ERROR, "kernel ", source.name, " does not compile for ",
         target.arch, ". ",
         compilation.is_cached
             ? "Its source is " + (entry / "source.hip").string() + ", beside the log"
             : "To keep its source, set HIPDNN_CACHE_DIR to a writable folder",
         ":\n", compilation.log);
  }
  if (!compilation.is_cached) log(HIPDNN_SEV_WARN, unwritable_cache_message());
  return compilation;
}

size_t usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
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
    }
  };
  std::vector<std::future<void>> workers;  // a future waits for its thread when it is destroyed
  for (size_t i = 1; i < std::min(sources.size(), usable_cores()); ++i) {
    workers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& worker : workers) worker.get();
  return compilations;
}

}  // namespace hipdnn
