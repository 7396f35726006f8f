// Stands in for what the frontend's tests use of HIP and of upstream's test SDK.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <hipdnn_frontend.hpp>

// There is always a device, if only the CPU, and the library starts its own drivers.
#define SKIP_IF_NO_DEVICES() static_cast<void>(0)
constexpr int hipSuccess = 0;
inline int hipInit(unsigned) { return hipSuccess; }

namespace hipdnn_tests {

class TestableGraphLifting : public hipdnn_frontend::graph::Graph {
 public:
  using Graph::fromBackendDescriptor;
  using Graph::get_raw_graph_descriptor;

  const auto& getSubNodes() const { return _sub_nodes; }
};

template <class TensorsByUid>
void verifyTensorInGraph(const TensorsByUid& tensors, int64_t uid, const std::string& name,
                         const std::vector<int64_t>& dims, const std::vector<int64_t>& strides,
                         hipdnn_frontend::DataType type) {
  ASSERT_EQ(tensors.count(uid), 1u) << name;
  const auto& tensor = *tensors.at(uid);
  EXPECT_EQ(tensor.get_uid(), uid);
  EXPECT_EQ(tensor.get_name(), name);
  EXPECT_EQ(tensor.get_dim(), dims);
  EXPECT_EQ(tensor.get_stride(), strides);
  EXPECT_EQ(tensor.get_data_type(), type);
}

namespace plugin_constants {

// The tests keep its c_str().
inline const std::string& testGoodPluginPath() {
  static const std::string path = std::getenv("HIPDNN_TEST_GOOD_PLUGIN_PATH");
  return path;
}

}  // namespace plugin_constants
}  // namespace hipdnn_tests
