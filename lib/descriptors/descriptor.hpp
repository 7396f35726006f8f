// What the C ABI's opaque pointers point at. A descriptor is created, set, finalized and read.
#pragma once

#include <memory>

#include "descriptors/names.hpp"
#include "plugins/registry.hpp"
#include "runtime/device.hpp"
#include "support/error.hpp"

namespace hipdnn {

class SetCall;
class GetCall;

class Descriptor {
 public:
  virtual ~Descriptor() = default;

  virtual hipdnnBackendDescriptorType_t type() const = 0;
  bool is_finalized() const { return is_finalized_; }

  // A call that fails leaves the descriptor as it was.
  void set(const SetCall& call);
  void get(const GetCall& call) const;
  void finalize();

 protected:
  explicit Descriptor(bool is_finalized = false) : is_finalized_(is_finalized) {}

  // These two end in call.refuse() for an attribute that the descriptor does not serve.
  virtual void on_set(const SetCall& call) = 0;
  virtual void on_get(const GetCall& call) const = 0;
  virtual void on_finalize() = 0;

  // Upstream's descriptors differ in these. SUCCESS allows the call.
  virtual hipdnnStatus_t early_get_status() const { return HIPDNN_STATUS_NOT_INITIALIZED; }
  virtual hipdnnStatus_t second_finalize_status() const { return HIPDNN_STATUS_BAD_PARAM; }

  // For on_finalize.
  void require(bool is_set, hipdnnBackendAttributeName_t attribute) const;

 private:
  bool is_finalized_;
};

// The base of a class that serves one type of descriptor.
template <hipdnnBackendDescriptorType_t Type>
class DescriptorOf : public Descriptor {
 public:
  static constexpr auto kType = Type;
  hipdnnBackendDescriptorType_t type() const final { return Type; }

 protected:
  using Descriptor::Descriptor;
};

// Throws unsupported() for a type that cannot be created.
std::shared_ptr<Descriptor> make_descriptor(hipdnnBackendDescriptorType_t type);

template <class T>
T* non_null(T* pointer, const char* name) {
  if (!pointer) fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, name, " is null");
  return pointer;
}

}  // namespace hipdnn

struct hipdnnHandle {
  hipdnn::Device& device;
  hipStream_t stream = nullptr;
  const hipdnn::EngineLease lease{device};
};

// One reference to a descriptor, which the caller owns.
struct HipdnnBackendDescriptor {
  std::shared_ptr<hipdnn::Descriptor> object;
};

namespace hipdnn {

// The descriptor behind an argument, which must be of type D::kType.
template <class D>
D& descriptor_as(hipdnnBackendDescriptor_t wrapper, const char* name) {
  Descriptor& object = *non_null(wrapper, name)->object;
  if (object.type() != D::kType) invalid(name, " is a ", object.type(), ", not a ", D::kType);
  return static_cast<D&>(object);
}

}  // namespace hipdnn
