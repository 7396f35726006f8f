// A vector that allocates only beyond N elements, so that a usual execution allocates nothing.
#pragma once

#include <memory_resource>
#include <vector>

namespace hipdnn {

template <class T, size_t N>
class SmallVector {
 public:
  SmallVector() { elements_.reserve(N); }

  std::pmr::vector<T>& operator*() { return elements_; }
  std::pmr::vector<T>* operator->() { return &elements_; }

 private:
  alignas(T) std::byte stack_[N * sizeof(T)];
  std::pmr::monotonic_buffer_resource memory_{stack_, sizeof stack_};
  std::pmr::vector<T> elements_{std::pmr::polymorphic_allocator<T>(&memory_)};
};

}  // namespace hipdnn
