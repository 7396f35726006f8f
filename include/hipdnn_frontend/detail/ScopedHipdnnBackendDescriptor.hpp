// The C ABI, with descriptors that destroy themselves and statuses that throw.
#pragma once

#include <dlfcn.h>
#include <hipdnn_ext.h>

#include <hipdnn_frontend/Error.hpp>
#include <vector>

// A function of hipdnn_ext.h. It is looked up at run time because a client may link no library, and
// define upstream's functions itself as forwarders through dlopen.
#define HIPDNN_FRONTEND_EXTENSION(name) \
  reinterpret_cast<decltype(&name)>(::hipdnn_frontend::detail::find_extension(#name))

namespace hipdnn_frontend::detail {

inline void* find_extension(const char* name) {
  hipdnnVersionString_ext();  // makes such a client load the library
  static void* const library = dlopen("libhipdnn_backend.so", RTLD_NOW | RTLD_NOLOAD);
  if (void* function = dlsym(library, name)) return function;
  throw Error(ErrorCode::HIPDNN_BACKEND_ERROR,
              std::string("the loaded libhipdnn_backend.so lacks ") + name +
                  ": these headers need the library that they came with");
}

inline ErrorCode code_of(hipdnnStatus_t status) {
  if (status == HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED) return ErrorCode::ATTRIBUTE_NOT_SET;
  if (status == HIPDNN_STATUS_NOT_SUPPORTED) return ErrorCode::GRAPH_NOT_SUPPORTED;
  if (status >= HIPDNN_STATUS_BAD_PARAM && status <= HIPDNN_STATUS_BAD_PARAM_STREAM_MISMATCH)
    return ErrorCode::INVALID_VALUE;
  return ErrorCode::HIPDNN_BACKEND_ERROR;
}

inline Error error_of(hipdnnStatus_t status) {
  if (status == HIPDNN_STATUS_SUCCESS) return {};
  char message[HIPDNN_ERROR_STRING_MAX_LENGTH] = "";
  hipdnnGetLastErrorString(message, sizeof message);
  return {code_of(status), message};
}

inline void check(hipdnnStatus_t status) {
  if (status != HIPDNN_STATUS_SUCCESS) throw error_of(status);
}

inline void warn(const std::string& message) {
  hipdnnLoggingCallback_ext(HIPDNN_SEV_WARN, message.c_str());
}

// Calls a function that ends in (capacity, size, buffer): for the size, and then for the contents.
template <class Element, class Function, class... Arguments>
std::vector<Element> read_sized(Function function, Arguments... arguments) {
  size_t size = 0;
  check(function(arguments..., 0, &size, nullptr));
  std::vector<Element> contents(size);
  check(function(arguments..., size, &size, contents.data()));
  return contents;
}

class ScopedHipdnnBackendDescriptor {
 public:
  using Name = hipdnnBackendAttributeName_t;
  using Type = hipdnnBackendAttributeType_t;

  // A constructor that fails leaves the descriptor not valid().
  ScopedHipdnnBackendDescriptor() = default;
  explicit ScopedHipdnnBackendDescriptor(hipdnnBackendDescriptor_t owned) : raw_(owned) {}
  explicit ScopedHipdnnBackendDescriptor(hipdnnBackendDescriptorType_t type) {
    hipdnnBackendCreateDescriptor(type, &raw_);
  }
  ScopedHipdnnBackendDescriptor(const uint8_t* graph, size_t size) {
    hipdnnBackendCreateAndDeserializeGraph_ext(&raw_, graph, size);
  }

  ScopedHipdnnBackendDescriptor(ScopedHipdnnBackendDescriptor&& other) noexcept
      : raw_(std::exchange(other.raw_, nullptr)) {}
  ScopedHipdnnBackendDescriptor& operator=(ScopedHipdnnBackendDescriptor other) noexcept {
    std::swap(raw_, other.raw_);
    return *this;
  }
  ~ScopedHipdnnBackendDescriptor() {
    if (raw_) hipdnnBackendDestroyDescriptor(raw_);
  }

  bool valid() const { return raw_ != nullptr; }
  hipdnnBackendDescriptor_t get() const { return raw_; }
  // For a function that creates the descriptor.
  hipdnnBackendDescriptor_t* receiver() { return &raw_; }

  void finalize() const { check(hipdnnBackendFinalize(raw_)); }

  void set(Name name, Type type, size_t count, const void* elements) const {
    check(hipdnnBackendSetAttribute(raw_, name, type, int64_t(count), elements));
  }
  void set(Name name, const std::vector<int64_t>& numbers) const {
    if (!numbers.empty()) set(name, HIPDNN_TYPE_INT64, numbers.size(), numbers.data());
  }
  void set(Name name, const ScopedHipdnnBackendDescriptor& part) const {
    set(name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &part.raw_);
  }

  size_t count(Name name, Type type) const {
    int64_t found = 0;
    check(hipdnnBackendGetAttribute(raw_, name, type, 0, &found, nullptr));
    return size_t(found);
  }
  void read(Name name, Type type, size_t room, void* elements) const {
    int64_t found = 0;
    if (room) check(hipdnnBackendGetAttribute(raw_, name, type, int64_t(room), &found, elements));
  }
  template <class Element>
  std::vector<Element> list(Name name, Type type) const {
    std::vector<Element> elements(count(name, type));
    read(name, type, elements.size(), elements.data());
    return elements;
  }
  template <class Element = int64_t>
  Element one(Name name, Type type = HIPDNN_TYPE_INT64) const {
    Element element{};
    read(name, type, 1, &element);
    return element;
  }

 private:
  hipdnnBackendDescriptor_t raw_ = nullptr;
};

using Descriptor = ScopedHipdnnBackendDescriptor;
using Bytes = std::vector<uint8_t>;

inline Descriptor from_binary(const Bytes& data) {
  Descriptor graph;
  check(hipdnnBackendCreateAndDeserializeGraph_ext(graph.receiver(), data.data(), data.size()));
  return graph;
}

inline Bytes to_binary(hipdnnBackendDescriptor_t graph) {
  return read_sized<uint8_t>(hipdnnBackendGetSerializedBinaryGraph_ext, graph);
}

}  // namespace hipdnn_frontend::detail
