// The kernel cache on disk. An entry is a folder, LABEL-HASH, that holds source.hip, binary, log
// and checksum. Any number of processes may read, write, trim and clear at once, and be killed at
// any point. The cache's own folder may be shared with other users and other files.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtime/compiler.hpp"

namespace hipdnn {

// Empty when the user has no home.
Path cache_folder();
uint64_t cache_limit_bytes();

struct CacheUsage {
  uint64_t entries = 0;
  uint64_t bytes = 0;
};

CacheUsage cache_usage(const Path& folder);
// Removes the entries used longest ago until the rest fit, and what killed processes left behind.
void trim_cache(const Path& folder, uint64_t limit_bytes);
// Throws if an entry stays.
void clear_cache(const Path& folder);

// The place of one kernel, which may be empty. Trouble with the disk is a miss, never an error.
class CacheEntry {
 public:
  // `label` is KERNEL-ARCH. `text` is all that decides the binary, and must outlive the entry.
  CacheEntry(const Path& folder, const std::string& label, const std::string& text);
  CacheEntry(const CacheEntry&) = delete;
  ~CacheEntry();

  Path source_path() const;
  std::optional<Compilation> read() const;
  // Makes other threads and processes wait until this object is gone, so that one compiles for all.
  // That only saves work, so it carries on if it cannot get the lock.
  void lock();
  // The entry appears whole or not at all. False when it could not be written.
  bool write(const Compilation& compilation) const;

 private:
  const std::string& text_;
  Path path_, lock_path_;  // empty when there is no cache
  int lock_ = -1;
};

}  // namespace hipdnn
