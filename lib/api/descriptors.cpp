// Entry points for the life cycle of descriptors, for running plans, and for the version.
#include "api/boundary.hpp"
#include "descriptors/attribute.hpp"
#include "descriptors/execution_descriptors.hpp"
#include "hipdnn_ext.h"

using namespace hipdnn;

namespace {

Descriptor& object_of(hipdnnBackendDescriptor_t desc) {
  return *non_null(desc, "the descriptor")->object;
}

}  // namespace

hipdnnStatus_t hipdnnBackendCreateDescriptor(hipdnnBackendDescriptorType_t type,
                                             hipdnnBackendDescriptor_t* desc) {
  return guarded([&] {
    non_null(desc, "desc");
    *desc = new HipdnnBackendDescriptor{make_descriptor(type)};
  });
}

hipdnnStatus_t hipdnnBackendDestroyDescriptor(hipdnnBackendDescriptor_t desc) {
  return guarded([&] { delete non_null(desc, "the descriptor"); });
}

hipdnnStatus_t hipdnnBackendSetAttribute(hipdnnBackendDescriptor_t desc,
                                         hipdnnBackendAttributeName_t name,
                                         hipdnnBackendAttributeType_t type, int64_t count,
                                         const void* elements) {
  return guarded([&] {
    Descriptor& object = object_of(desc);
    object.set({{object.type(), name, type}, count, elements});
  });
}

hipdnnStatus_t hipdnnBackendFinalize(hipdnnBackendDescriptor_t desc) {
  return guarded([&] { object_of(desc).finalize(); });
}

hipdnnStatus_t hipdnnBackendGetAttribute(hipdnnBackendDescriptor_t desc,
                                         hipdnnBackendAttributeName_t name,
                                         hipdnnBackendAttributeType_t type, int64_t requested,
                                         int64_t* count, void* elements) {
  return guarded([&] {
    const Descriptor& object = object_of(desc);
    object.get({{object.type(), name, type}, requested, count, elements});
  });
}

hipdnnStatus_t hipdnnBackendExecute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan,
                                    hipdnnBackendDescriptor_t pack) {
  return guarded([&] {
    non_null(handle, "handle");
    const auto& variant_pack = descriptor_as<VariantPackDescriptor>(pack, "pack");
    descriptor_as<PlanDescriptor>(plan, "plan").execute(*handle, variant_pack);
  });
}

hipdnnStatus_t hipdnnBackendExecutePointers_ext(hipdnnHandle_t handle,
                                                hipdnnBackendDescriptor_t plan, size_t count,
                                                void* const* pointers, void* workspace,
                                                hipStream_t stream) {
  return hipdnnBackendExecuteBuffers_ext(handle, plan, count, pointers, nullptr, workspace, stream);
}

hipdnnStatus_t hipdnnBackendExecuteBuffers_ext(hipdnnHandle_t handle,
                                               hipdnnBackendDescriptor_t plan, size_t count,
                                               void* const* pointers, const int64_t* sizes,
                                               void* workspace, hipStream_t stream) {
  return guarded([&] {
    descriptor_as<PlanDescriptor>(plan, "plan")
        .execute(*non_null(handle, "handle"), {non_null(pointers, "pointers"), count},
                 {sizes, sizes ? count : 0}, workspace, stream);
  });
}

hipdnnStatus_t hipdnnBackendSetBufferSizes_ext(hipdnnBackendDescriptor_t pack, size_t count,
                                               const int64_t* sizes) {
  return guarded([&] {
    descriptor_as<VariantPackDescriptor>(pack, "pack").set_sizes({non_null(sizes, "sizes"), count});
  });
}

hipdnnStatus_t hipdnnGetVersion_ext(const char** version) {
  return guarded([&] { *non_null(version, "version") = hipdnnVersionString_ext(); });
}
