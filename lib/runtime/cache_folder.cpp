#include "runtime/cache_folder.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <iomanip>
#include <memory>
#include <random>
#include <thread>
#include <utility>

#include "support/error.hpp"
#include "support/hash.hpp"

namespace hipdnn {
namespace {

using namespace std::chrono_literals;

constexpr uint64_t kDefaultLimitMib = 1024;
constexpr off_t kLargestFileBytes = 256 << 20;  // far past any kernel's, so it must be damage
// The lock's holder may have been stopped, or have left the lock to a forked child.
constexpr auto kLongestLockWait = 60s;
constexpr time_t kAbandonedAfterSeconds = 3600;

// Less the umask. Others may read an entry, as when root fills a container image's cache.
constexpr mode_t kFolderMode = 0755, kFileMode = 0644, kLockMode = 0600;

constexpr char kSource[] = "source.hip", kBinary[] = "binary", kLog[] = "log",
               kChecksum[] = "checksum";
constexpr const char* kEntryFiles[] = {kChecksum, kBinary, kLog, kSource};
constexpr std::string_view kIdentifierLetters =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_";
constexpr std::string_view kLockSuffix = ".lock", kHexDigits = "0123456789abcdef";

// A collision of keys is only a miss, since a hit compares the whole source.
std::string hash_of(std::string_view bytes) { return concat(std::setbase(16), fnv1a(bytes)); }

std::string checksum_of(const Compilation& compilation) {
  return hash_of(compilation.binary) + hash_of(compilation.log);
}

// An open file or folder. It is never reached through a link, and is judged after it is opened, so
// another user cannot swap it in between.
class File {
 public:
  File(const Path& path, int flags, mode_t mode = 0) : File(AT_FDCWD, path.c_str(), flags, mode) {}
  File(const File& folder, const char* name, int flags, mode_t mode = 0)
      : File(folder.number_, name, flags, mode) {}
  File(const File&) = delete;
  ~File() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  const struct stat& status() const { return status_; }

  bool is_own() const { return number_ >= 0 && status_.st_uid == geteuid(); }
  // An entry is code that we will run, so it must be the user's or root's, and not writable by
  // others.
  bool is_trusted() const {
    return (is_own() || (number_ >= 0 && status_.st_uid == 0)) &&
           (status_.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  }

 private:
  // O_NONBLOCK keeps a pipe in a file's place from hanging us.
  File(int folder, const char* name, int flags, mode_t mode)
      : number_(openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, mode)) {
    if (number_ >= 0 && fstat(number_, &status_) != 0) close(release());
  }

  int number_;
  struct stat status_{};
};

// Empty for a file that cannot be read, or is not to be trusted.
std::string read_file(const File& entry, const char* name) {
  const File file(entry, name, O_RDONLY);
  if (!file.is_trusted() || file.status().st_size > kLargestFileBytes) return {};
  std::string bytes(file.status().st_size, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = read(file.number(), &bytes[done], bytes.size() - done);
    if (count <= 0) return {};
    done += count;
  }
  return bytes;
}

bool write_file(const File& entry, const char* name, std::string_view bytes) {
  const File file(entry, name, O_WRONLY | O_CREAT | O_EXCL, kFileMode);
  while (file.number() >= 0 && !bytes.empty()) {
    const ssize_t count = write(file.number(), bytes.data(), bytes.size());
    if (count <= 0) return false;
    bytes.remove_prefix(count);
  }
  return file.number() >= 0;
}

// The entry's name, a dot and six hexadecimal digits.
Path new_draft_name(const Path& entry) {
  return concat(entry.string(), ".", std::setbase(16),
                std::random_device()() % 0xf00000 + 0x100000);
}

// Removes an entry, a draft or a lock, with all that is in it. An entry is renamed first, so that
// its place is free even if some file in it cannot be removed.
std::error_code remove_item(Path path) {
  std::error_code error;
  if (struct stat status; lstat(path.c_str(), &status) == 0 && status.st_uid != geteuid())
    return std::make_error_code(std::errc::permission_denied);
  if (!path.has_extension()) {
    const Path entry = std::exchange(path, new_draft_name(path));
    std::filesystem::rename(entry, path, error);
  }
  if (!error) std::filesystem::remove_all(path, error);
  // Another process has removed it, or is still writing this draft and will remove it.
  const bool is_raced =
      error == std::errc::no_such_file_or_directory || error == std::errc::directory_not_empty;
  return is_raced ? std::error_code() : error;
}

void make_folder(const Path& folder) {
  if (mkdir(folder.c_str(), kFolderMode) != 0 && errno == ENOENT && folder.has_parent_path()) {
    make_folder(folder.parent_path());
    mkdir(folder.c_str(), kFolderMode);
  }
}

bool consists_of(std::string_view text, std::string_view letters) {
  return !text.empty() && text.find_first_not_of(letters) == text.npos;
}

// KERNEL-ARCH-HASH
bool is_entry_name(std::string_view name) {
  const size_t first = name.find('-'), last = name.rfind('-');
  if (first == last) return false;
  const std::string_view arch = name.substr(first + 1, last - first - 1);
  return (arch.starts_with("sm_") || arch.starts_with("gfx") || name.starts_with("tuning-cpu-")) &&
         consists_of(name.substr(0, first), kIdentifierLetters) &&
         consists_of(name.substr(last + 1), kHexDigits);
}

// Something in the cache's folder that this user put there, or an entry of root's.
struct Item {
  Path path;
  bool is_entry;  // else a draft or a lock
  timespec used;
  uint64_t bytes = 0;
};

std::optional<Item> item_named(const Path& folder, std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.')), suffix = name.substr(stem.size());
  const bool is_lock = suffix == kLockSuffix;
  const bool is_draft = suffix.size() == 7 && consists_of(suffix.substr(1), kHexDigits);
  if (!is_entry_name(stem) || !(suffix.empty() || is_lock || is_draft)) return std::nullopt;
  const File file(folder / name, O_RDONLY | (is_lock ? 0 : O_DIRECTORY));
  if (!file.is_own() && !(suffix.empty() && file.is_trusted())) return std::nullopt;
  Item item{folder / name, suffix.empty(), file.status().st_mtim};
  for (const char* part : kEntryFiles) {
    if (struct stat status; fstatat(file.number(), part, &status, AT_SYMLINK_NOFOLLOW) == 0)
      item.bytes += status.st_size;
  }
  return item;
}

std::vector<Item> items_in(const Path& folder) {
  std::vector<Item> items;
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  while (const dirent* found = listing ? readdir(listing.get()) : nullptr) {
    if (auto item = item_named(folder, found->d_name)) items.push_back(std::move(*item));
  }
  return items;
}

}  // namespace

Path cache_folder() {
  if (const Path chosen = environment("HIPDNN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const Path base = environment("XDG_CACHE_HOME"); base.is_absolute()) return base / "hipdnn";
  if (const Path home = environment("HOME"); !home.empty()) return home / ".cache/hipdnn";
  return {};
}

uint64_t cache_limit_bytes() {
  const uint64_t mib = environment_count("HIPDNN_CACHE_MAX_MIB", UINT32_MAX);
  return (mib ? mib : kDefaultLimitMib) << 20;
}

CacheUsage cache_usage(const Path& folder) {
  CacheUsage usage;
  for (const Item& item : items_in(folder)) {
    usage.entries += item.is_entry;
    usage.bytes += item.bytes;
  }
  return usage;
}

void trim_cache(const Path& folder, uint64_t limit_bytes) {
  std::vector<Item> items = items_in(folder);
  std::ranges::sort(items, std::greater(), [](const Item& item) {
    return std::pair(item.used.tv_sec, item.used.tv_nsec);
  });
  const time_t long_ago = time(nullptr) - kAbandonedAfterSeconds;
  uint64_t bytes = 0;  // of an item and all that were used since
  for (const Item& item : items) {
    const bool is_abandoned = !item.is_entry && item.used.tv_sec < long_ago;
    if (!is_abandoned) bytes += item.bytes;
    if (is_abandoned || (bytes > limit_bytes && item.bytes > 0)) remove_item(item.path);
  }
}

void clear_cache(const Path& folder) {
  std::string failure;
  for (const Item& item : items_in(folder)) {
    if (const std::error_code cause = remove_item(item.path))
      failure =
          concat("the kernel cache's entry ", item.path, " cannot be removed: ", cause.message());
  }
  if (!failure.empty()) fail(HIPDNN_STATUS_EXECUTION_FAILED, failure);
}

CacheEntry::CacheEntry(const Path& folder, const std::string& label, const std::string& text)
    : text_(text) {
  const std::string name = label + "-" + hash_of(text);
  if (!is_entry_name(name))
    fail(HIPDNN_STATUS_INTERNAL_ERROR, "\"", label, "\" is no name for a kernel and its target");
  if (folder.empty()) return;
  path_ = folder / name;
  lock_path_ = folder / concat(name, kLockSuffix);
}

CacheEntry::~CacheEntry() {
  if (lock_ < 0) return;
  unlink(lock_path_.c_str());
  flock(lock_, LOCK_UN);  // closing is not enough, as a forked child may share the descriptor
  close(lock_);
}

Path CacheEntry::source_path() const { return path_ / kSource; }

std::optional<Compilation> CacheEntry::read() const {
  const File entry(path_, O_RDONLY | O_DIRECTORY);
  if (!entry.is_trusted() || read_file(entry, kSource) != text_) return std::nullopt;
  Compilation stored{read_file(entry, kBinary), read_file(entry, kLog), true};
  if (stored.binary.empty() || read_file(entry, kChecksum) != checksum_of(stored))
    return std::nullopt;
  futimens(entry.number(), nullptr);  // marks it as used
  return stored;
}

void CacheEntry::lock() {
  if (path_.empty()) return;
  make_folder(path_.parent_path());
  File file(lock_path_, O_RDWR | O_CREAT, kLockMode);
  if (!file.is_own()) return;
  lock_ = file.release();
  const auto deadline = std::chrono::steady_clock::now() + kLongestLockWait;
  while (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(10ms);
}

bool CacheEntry::write(const Compilation& compilation) const {
  if (path_.empty()) return false;
  const std::string checksum = checksum_of(compilation);
  make_folder(path_.parent_path());  // it may have been deleted during the compile
  const Path name = new_draft_name(path_);
  if (mkdir(name.c_str(), kFolderMode) != 0) return false;
  const File draft(name, O_RDONLY | O_DIRECTORY);
  bool is_written = draft.is_trusted() && write_file(draft, kSource, text_) &&
                    write_file(draft, kBinary, compilation.binary) &&
                    write_file(draft, kLog, compilation.log) &&
                    write_file(draft, kChecksum, checksum);
  if (is_written) {
    remove_item(path_);  // a corrupt or failed one
    is_written = rename(name.c_str(), path_.c_str()) == 0;
  }
  if (is_written) return true;
  remove_item(name);
  return read().has_value();  // another process may have won the race
}

}  // namespace hipdnn
