#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

#include "machine.hpp"

namespace simulator {
namespace {

constexpr size_t page = 4096;
constexpr size_t guard = 64 << 20;
constexpr size_t most_bytes = size_t{64} << 30;
constexpr size_t most_poisoned = 64
                                 << 20;  // a larger allocation stays untouched, and costs nothing

struct Allocation {
  unsigned char* mapping;  // a guard, the pages, a guard
  size_t page_bytes;
  size_t bytes;
  int gpu;
};

std::mutex mutex;
std::map<const unsigned char*, Allocation> allocations;

size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// The allocation whose pages or guards hold `address`.
const std::pair<const unsigned char* const, Allocation>* nearest(const void* address) {
  for (const auto& entry : allocations) {
    const Allocation& found = entry.second;
    if (address >= found.mapping && address < found.mapping + found.page_bytes + 2 * guard) {
      return &entry;
    }
  }
  return nullptr;
}

}  // namespace

void* allocate(size_t bytes, int gpu) {
  if (bytes > most_bytes) return nullptr;
  const size_t page_bytes = round_up(bytes, page);
  void* mapping = mmap(nullptr, page_bytes + 2 * guard, PROT_NONE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  unsigned char* pages = static_cast<unsigned char*>(mapping) + guard;
  mprotect(pages, page_bytes, PROT_READ | PROT_WRITE);
  const size_t poisoned = bytes <= most_poisoned ? page_bytes : page;
  std::memset(pages + page_bytes - poisoned, poison, poisoned);

  unsigned char* start = pages + page_bytes - round_up(bytes, 256);
  const std::lock_guard lock(mutex);
  allocations[start] = {pages - guard, page_bytes, bytes, gpu};
  return start;
}

bool release(void* pointer) {
  const std::lock_guard lock(mutex);
  const auto node = allocations.extract(static_cast<unsigned char*>(pointer));
  if (node) munmap(node.mapped().mapping, node.mapped().page_bytes + 2 * guard);
  return bool(node);
}

std::optional<int> gpu_of(const void* pointer) {
  const std::lock_guard lock(mutex);
  const auto* found = nearest(pointer);
  if (!found || pointer < found->first || pointer >= found->first + found->second.bytes) return {};
  return found->second.gpu;
}

bool in_bounds(const void* pointer, size_t bytes) {
  const std::lock_guard lock(mutex);
  const auto* found = nearest(pointer);
  const auto* first = static_cast<const unsigned char*>(pointer);
  return !found || (first >= found->first && first + bytes <= found->first + found->second.bytes);
}

std::string find_overrun() {
  const std::lock_guard lock(mutex);
  for (const auto& [start, allocation] : allocations) {
    unsigned char* end = allocation.mapping + guard + allocation.page_bytes;
    unsigned char* slack = end - round_up(allocation.bytes, 256) + allocation.bytes;
    if (std::count(slack, end, poison) == end - slack) continue;
    std::fill(slack, end, poison);
    return "out-of-bounds write just past an allocation of " + std::to_string(allocation.bytes) +
           " bytes";
  }
  return {};
}

std::string describe_address(const void* address) {
  const std::lock_guard lock(mutex);
  const auto* found = nearest(address);
  if (!found) return "address " + std::to_string(size_t(address)) + ", near no allocation";
  return "byte " + std::to_string(static_cast<const unsigned char*>(address) - found->first) +
         " of an allocation of " + std::to_string(found->second.bytes) + " bytes";
}

}  // namespace simulator
