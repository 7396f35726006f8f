// Convolution, bias and ReLU as one graph, on the default device.
#include <hipdnn_helpers.h>

#include <hipdnn_frontend.hpp>
#include <iostream>

using namespace hipdnn_frontend;
using namespace hipdnn_frontend::graph;

int main() {
  const auto check = [](const Error& error) {
    if (error.is_bad()) hipdnn_die("hipdnn", error.get_message().c_str());
  };
  Graph graph;
  graph.set_io_data_type(DataType::FLOAT)
      .set_intermediate_data_type(DataType::FLOAT)
      .set_compute_data_type(DataType::FLOAT);
  auto x = Graph::tensor(TensorAttributes().set_dim({1, 1, 3, 3}).set_stride({9, 9, 3, 1}));
  auto w = Graph::tensor(TensorAttributes().set_dim({1, 1, 2, 2}).set_stride({4, 4, 2, 1}));
  auto b = Graph::tensor(TensorAttributes().set_dim({1, 1, 1, 1}).set_stride({1, 1, 1, 1}));
  auto y = graph.conv_fprop(
      x, w, ConvFpropAttributes().set_padding({0, 0}).set_stride({1, 1}).set_dilation({1, 1}));
  y = graph.pointwise(y, b, PointwiseAttributes().set_mode(PointwiseMode::ADD));
  y = graph.pointwise(y, PointwiseAttributes().set_mode(PointwiseMode::RELU_FWD));
  y->set_output(true);

  HipdnnHandlePtr handle;
  int64_t workspace_bytes = 0;
  check(createHipdnnHandle(handle));
  check(graph.build(*handle));
  check(graph.get_workspace_size(workspace_bytes));

  // x, w, b and y, and then the workspace. Any memory of the device serves, such as hipMalloc's.
  float host[18] = {1, 2, 3, 4, 5, 6, 7, 8, 9, /*w*/ 1, 1, 1, 1, /*b*/ -14}, *data;
  hipdnn_check(hipdnnAllocate_ext(*handle, sizeof host + workspace_bytes, (void**)&data));
  hipdnn_check(hipdnnCopy_ext(*handle, data, host, sizeof host));
  check(graph.execute(*handle, {{x, data}, {w, data + 9}, {b, data + 13}, {y, data + 14}},
                      data + 18));
  hipdnn_check(hipdnnCopy_ext(*handle, host, data + 14, 4 * sizeof(float)));
  hipdnn_check(hipdnnFree_ext(*handle, data));
  std::cout << host[0] << ' ' << host[1] << ' ' << host[2] << ' ' << host[3] << '\n';  // 0 2 10 14
}
