// The arguments of one SetAttribute or GetAttribute call, with the ABI's conventions for types,
// counts and strings. Checks come in upstream's order, since each has its own status.
//
// For the usual types both calls have a method of the same name, which takes the member to write or
// to read. One function template can therefore list a descriptor's attributes for both.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "descriptors/descriptor.hpp"
#include "graph/graph.hpp"

namespace hipdnn {

class AttributeCall {
 public:
  hipdnnBackendDescriptorType_t owner;
  hipdnnBackendAttributeName_t name;
  hipdnnBackendAttributeType_t type;

  void require_type(hipdnnBackendAttributeType_t expected) const {
    if (type != expected) invalid(name, " has type ", expected, ", not ", type);
  }

  void require_pointer(const void* pointer, const char* what) const {
    if (!pointer) fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, name, ": ", what, " is null");
  }

  // The descriptor that an element of the array points at, which must be of type D::kType.
  template <class D>
  std::shared_ptr<D> element_as(hipdnnBackendDescriptor_t wrapper) const {
    require_pointer(wrapper, "a descriptor");
    if (wrapper->object->type() != D::kType)
      invalid(name, " takes a ", D::kType, ", not a ", wrapper->object->type());
    return std::static_pointer_cast<D>(wrapper->object);
  }
};

class SetCall : public AttributeCall {
 public:
  int64_t count;
  const void* elements;

  template <class T>
  std::vector<T> array(hipdnnBackendAttributeType_t expected, int64_t least = 1) const {
    require_type(expected);
    require_pointer(elements, "the array");
    if (count < least) invalid(name, ": the count is ", count, ", and must be at least ", least);
    if (count > kMaxCount)
      invalid(name, ": the count is ", count, ", over the limit of ", kMaxCount);
    std::vector<T> values(count);
    if (count > 0) std::memcpy(values.data(), elements, count * sizeof(T));
    return values;
  }

  template <class T>
  T scalar(hipdnnBackendAttributeType_t expected) const {
    require_type(expected);
    require_pointer(elements, "the array");
    require_one();
    return array<T>(expected).front();
  }

  // As scalar(), but a wrong count is reported before a null array.
  template <class T>
  T strict_scalar(hipdnnBackendAttributeType_t expected) const {
    require_type(expected);
    require_one();
    return scalar<T>(expected);
  }

  int64_t int64() const { return scalar<int64_t>(HIPDNN_TYPE_INT64); }
  bool boolean() const { return scalar<uint8_t>(HIPDNN_TYPE_BOOLEAN) != 0; }
  std::string string() const;
  int64_t enumeration(const EnumSchema& schema) const;  // gives the stored number
  hipdnnHandle& handle() const;

  void int64(auto& member) const { member = int64(); }
  void boolean(bool& member) const { member = boolean(); }
  void string(std::string& member) const { member = string(); }
  void numbers(Numbers& member) const { member = array<int64_t>(HIPDNN_TYPE_INT64); }
  void data_type(DataType& member) const { member = DataType(enumeration(data_type_enum())); }

  template <class D>
  std::shared_ptr<D> finalized(hipdnnBackendDescriptor_t wrapper) const {
    std::shared_ptr<D> object = element_as<D>(wrapper);
    require_finalized(*object);
    return object;
  }

  template <class D>
  std::shared_ptr<D> descriptor() const {
    return finalized<D>(strict_scalar<hipdnnBackendDescriptor_t>(HIPDNN_TYPE_BACKEND_DESCRIPTOR));
  }

  std::vector<hipdnnBackendDescriptor_t> wrappers(int64_t least = 1) const {
    return array<hipdnnBackendDescriptor_t>(HIPDNN_TYPE_BACKEND_DESCRIPTOR, least);
  }

  void require_finalized(const Descriptor& value) const;
  [[noreturn]] void refuse() const {
    unsupported("setting ", name, " on a ", owner, " is not supported");
  }

 private:
  static constexpr int64_t kMaxCount = 64 << 20;  // more could never be serialized

  void require_one() const;
};

using Descriptors = std::vector<std::shared_ptr<Descriptor>>;

class GetCall : public AttributeCall {
 public:
  int64_t requested;
  int64_t* count;
  void* elements;

  // Truncates to the room that the caller has.
  template <class T>
  void array(hipdnnBackendAttributeType_t expected, std::span<const T> values) const {
    if (answer_query(expected, values.size())) return;
    const size_t copied = std::min(values.size(), size_t(requested));
    if (copied > 0) std::memcpy(elements, values.data(), copied * sizeof(T));
    report(copied);
  }

  // Refuses to truncate.
  template <class T>
  void whole_array(hipdnnBackendAttributeType_t expected, std::span<const T> values) const {
    if (answer_query(expected, values.size())) return;
    require_room(values.size());
    array(expected, values);
  }

  template <class T>
  void scalar(hipdnnBackendAttributeType_t expected, const T& value) const {
    array(expected, std::span(&value, 1));
  }

  template <class T>
  void nullable(hipdnnBackendAttributeType_t expected, const std::optional<T>& value) const {
    array(expected, value ? std::span(&*value, 1) : std::span<const T>());
  }

  void int64(std::optional<int64_t> value) const { nullable(HIPDNN_TYPE_INT64, value); }
  void boolean(bool value) const { scalar(HIPDNN_TYPE_BOOLEAN, value); }
  void string(const std::string& text) const;
  void numbers(const Numbers& values) const { array<int64_t>(HIPDNN_TYPE_INT64, values); }
  void data_type(DataType value) const { enumeration(data_type_enum(), int(value)); }
  void enumeration(const EnumSchema& schema, std::optional<int64_t> stored) const;
  [[noreturn]] void refuse() const {
    unsupported("reading ", name, " of a ", owner, " is not supported");
  }

  // Each descriptor goes out in a new wrapper. The first truncates, yet reports the full count.
  void descriptors(const Descriptors& objects) const;
  void whole_descriptors(const Descriptors& objects) const;

  // Some attributes allow no count query: call this first for them.
  const GetCall& strict(hipdnnBackendAttributeType_t expected) const;

  // Checks the type. If only the count was asked for, reports it and gives true.
  bool answer_query(hipdnnBackendAttributeType_t expected, size_t length) const;

  void report(size_t length) const {
    if (count) *count = int64_t(length);
  }

 private:
  void require_room(size_t length) const;
};

}  // namespace hipdnn
