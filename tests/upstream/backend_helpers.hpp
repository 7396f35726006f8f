// Stands in for the classes inside upstream's backend. Each call goes to the public C ABI.
#pragma once

#include <graph_generated.h>
#include <gtest/gtest.h>
#include <hipdnn_backend.h>

#include <constants.hpp>
#include <memory>
#include <optional>
#include <stdexcept>

#define ASSERT_THROW_HIPDNN_STATUS(statement, expected)        \
  try {                                                        \
    statement;                                                 \
    FAIL() << #statement " did not throw";                     \
  } catch (const hipdnn_backend::HipdnnException& exception) { \
    ASSERT_EQ(exception.status, expected) << exception.what(); \
  }

namespace hipdnn_backend {

struct HipdnnException : std::runtime_error {
  HipdnnException(hipdnnStatus_t cause, const char* text) : runtime_error(text), status(cause) {}

  hipdnnStatus_t status;
};

inline void check(hipdnnStatus_t status) {
  if (status == HIPDNN_STATUS_SUCCESS) return;
  char text[HIPDNN_ERROR_STRING_MAX_LENGTH];
  hipdnnGetLastErrorString(text, sizeof text);
  throw HipdnnException(status, text);
}

template <hipdnnBackendDescriptorType_t kType>
class Descriptor {
 public:
  Descriptor() { check(hipdnnBackendCreateDescriptor(kType, &raw_)); }
  Descriptor(const Descriptor&) = delete;
  ~Descriptor() { hipdnnBackendDestroyDescriptor(raw_); }

  hipdnnBackendDescriptor_t raw() const { return raw_; }
  void finalize() { check(hipdnnBackendFinalize(raw_)); }

  void setAttribute(hipdnnBackendAttributeName_t name, hipdnnBackendAttributeType_t type,
                    int64_t count, const void* elements) {
    check(hipdnnBackendSetAttribute(raw_, name, type, count, elements));
  }
  void getAttribute(hipdnnBackendAttributeName_t name, hipdnnBackendAttributeType_t type,
                    int64_t requested, int64_t* count, void* elements) const {
    check(hipdnnBackendGetAttribute(raw_, name, type, requested, count, elements));
  }

 protected:
  hipdnnBackendDescriptor_t raw_ = nullptr;
};

using TensorDescriptor = Descriptor<HIPDNN_BACKEND_TENSOR_DESCRIPTOR>;
using ConvolutionFwdOperationDescriptor =
    Descriptor<HIPDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR>;

class GraphDescriptor : public Descriptor<HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR> {
 public:
  void deserializeGraph(const uint8_t* bytes, size_t size) {
    hipdnnBackendDescriptor_t loaded;
    check(hipdnnBackendCreateAndDeserializeGraph_ext(&loaded, bytes, size));
    check(hipdnnBackendDestroyDescriptor(std::exchange(raw_, loaded)));
  }

  hipdnnBackendFlatbufferData_t getSerializedGraph() {
    size_t size;
    check(hipdnnBackendGetSerializedBinaryGraph_ext(raw_, 0, &size, nullptr));
    bytes_.resize(size);
    check(hipdnnBackendGetSerializedBinaryGraph_ext(raw_, size, &size, bytes_.data()));
    return {bytes_.data(), size};
  }

 private:
  std::vector<uint8_t> bytes_;
};

// Its address is a real handle.
class MockHandle {
 public:
  MockHandle() { check(hipdnnCreate(&handle_)); }
  MockHandle(const MockHandle&) = delete;
  ~MockHandle() { hipdnnDestroy(handle_); }

  hipdnnHandle_t operator&() const { return handle_; }

 private:
  hipdnnHandle_t handle_ = nullptr;
};

namespace test_utilities {

using namespace hipdnn_tests::constants;
using hipdnn_tests::toVec;

// Upstream's is a pointer to a wrapper, which get() and -> both reach.
template <class Kind>
struct Owner {
  std::shared_ptr<Kind> descriptor = std::make_shared<Kind>();

  hipdnnBackendDescriptor_t get() const { return descriptor->raw(); }
  const Owner* operator->() const { return this; }
  template <class Wanted>
  std::shared_ptr<Wanted> asDescriptor() const {
    return descriptor;
  }
};

template <class Kind>
Owner<Kind> createDescriptor() {
  return {};
}

inline Owner<TensorDescriptor> createFinalizedTensor(
    int64_t uid, const std::vector<int64_t>& dims = toVec(K_FPROP_TENSOR_X_DIMS),
    const std::vector<int64_t>& strides = toVec(K_FPROP_TENSOR_X_STRIDES),
    hipdnnDataType_t type = HIPDNN_DATA_FLOAT) {
  Owner<TensorDescriptor> owner;
  TensorDescriptor& tensor = *owner.descriptor;
  tensor.setAttribute(HIPDNN_ATTR_TENSOR_UNIQUE_ID, HIPDNN_TYPE_INT64, 1, &uid);
  tensor.setAttribute(HIPDNN_ATTR_TENSOR_DIMENSIONS, HIPDNN_TYPE_INT64, dims.size(), &dims[0]);
  tensor.setAttribute(HIPDNN_ATTR_TENSOR_STRIDES, HIPDNN_TYPE_INT64, strides.size(), &strides[0]);
  tensor.setAttribute(HIPDNN_ATTR_TENSOR_DATA_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &type);
  tensor.finalize();
  return owner;
}

inline Owner<ConvolutionFwdOperationDescriptor> createFinalizedConvOp(
    hipdnnBackendDescriptor_t x, hipdnnBackendDescriptor_t w, hipdnnBackendDescriptor_t y,
    hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT) {
  Owner<ConvolutionFwdOperationDescriptor> owner;
  ConvolutionFwdOperationDescriptor& node = *owner.descriptor;
  const hipdnnConvolutionMode_t mode = HIPDNN_CROSS_CORRELATION;
  for (const auto& [name, tensor] : {std::pair(HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x),
                                     std::pair(HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w),
                                     std::pair(HIPDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y)})
    node.setAttribute(name, HIPDNN_TYPE_BACKEND_DESCRIPTOR, 1, &tensor);
  for (const auto& [name, numbers] :
       {std::pair(HIPDNN_ATTR_CONVOLUTION_PRE_PADDINGS, K_FPROP_CONV_PADDING),
        std::pair(HIPDNN_ATTR_CONVOLUTION_POST_PADDINGS, K_FPROP_CONV_PADDING),
        std::pair(HIPDNN_ATTR_CONVOLUTION_FILTER_STRIDES, K_FPROP_CONV_STRIDE),
        std::pair(HIPDNN_ATTR_CONVOLUTION_DILATIONS, K_FPROP_CONV_DILATION)})
    node.setAttribute(name, HIPDNN_TYPE_INT64, numbers.size(), numbers.data());
  node.setAttribute(HIPDNN_ATTR_CONVOLUTION_COMP_TYPE, HIPDNN_TYPE_DATA_TYPE, 1, &compute_type);
  node.setAttribute(HIPDNN_ATTR_CONVOLUTION_CONV_MODE, HIPDNN_TYPE_CONVOLUTION_MODE, 1, &mode);
  node.finalize();
  return owner;
}

struct ConvOp {
  Owner<TensorDescriptor> xDesc, wDesc, yDesc;
  Owner<ConvolutionFwdOperationDescriptor> convOp;
};

inline ConvOp createDefaultConvOp(hipdnnDataType_t compute_type = HIPDNN_DATA_FLOAT) {
  const auto x = createFinalizedTensor(K_FPROP_TENSOR_X_UID);
  const auto w = createFinalizedTensor(K_FPROP_TENSOR_W_UID, toVec(K_FPROP_TENSOR_W_DIMS),
                                       toVec(K_FPROP_TENSOR_W_STRIDES));
  const auto y = createFinalizedTensor(K_FPROP_TENSOR_Y_UID, toVec(K_FPROP_TENSOR_Y_DIMS),
                                       toVec(K_FPROP_TENSOR_Y_STRIDES));
  return {x, w, y, createFinalizedConvOp(x.get(), w.get(), y.get(), compute_type)};
}

inline const hipdnn_flatbuffers_sdk::data_objects::TensorAttributesT* findTensorByUid(
    const hipdnn_flatbuffers_sdk::data_objects::GraphT& graph, int64_t uid) {
  for (const auto& tensor : graph.tensors) {
    if (tensor->uid == uid) return tensor.get();
  }
  return nullptr;
}

}  // namespace test_utilities
}  // namespace hipdnn_backend
