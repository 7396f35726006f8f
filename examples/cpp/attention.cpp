// Causal attention in half precision on the default device, checked against its formula.
#include <hipdnn_helpers.h>

#include <hipdnn_frontend.hpp>
#include <iostream>

using namespace hipdnn_frontend;
using namespace hipdnn_frontend::graph;

constexpr int kTokens = 128, kHeadDim = 64, kSize = kTokens * kHeadDim;

void check(const Error& error) {
  if (error.is_bad()) hipdnn_die("hipdnn", error.get_message().c_str());
}

double expected(const half* q, const half* k, const half* v, int row, int column) {
  double sum = 0, total = 0;
  for (int key = 0; key <= row; ++key) {
    double score = 0;
    for (int d = 0; d < kHeadDim; ++d) score += q[row * kHeadDim + d] * k[key * kHeadDim + d];
    const double weight = std::exp(score / std::sqrt(kHeadDim));
    sum += weight * v[key * kHeadDim + column];
    total += weight;
  }
  return sum / total;
}

int main() {
  Graph graph;
  graph.set_io_data_type(DataType::HALF).set_compute_data_type(DataType::FLOAT);
  TensorAttributes shape;
  shape.set_dim({1, 1, kTokens, kHeadDim}).set_stride({kSize, kSize, kHeadDim, 1});
  const auto q = Graph::tensor(shape), k = Graph::tensor(shape), v = Graph::tensor(shape);
  const auto [o, stats] = graph.sdpa(q, k, v, SdpaAttributes().set_causal_mask(true));
  o->set_output(true);

  const auto [handle, error] = createHipdnnHandle();
  int64_t workspace_bytes = 0;
  check(error);
  check(graph.build(*handle));
  check(graph.get_workspace_size(workspace_bytes));

  std::vector<half> host(4 * kSize);  // q, k, v and o
  for (int index = 0; index < 3 * kSize; ++index) host[index] = half(std::sin(1.0 * index * index));
  const size_t bytes = host.size() * sizeof(half);
  half* data;
  hipdnn_check(hipdnnAllocate_ext(*handle, bytes + workspace_bytes, (void**)&data));
  hipdnn_check(hipdnnCopy_ext(*handle, data, host.data(), bytes));
  const std::unordered_map<std::shared_ptr<TensorAttributes>, void*> buffers = {
      {q, data}, {k, data + kSize}, {v, data + 2 * kSize}, {o, data + 3 * kSize}};
  check(graph.execute(*handle, buffers, data + 4 * kSize));
  hipdnn_check(hipdnnCopy_ext(*handle, host.data(), data, bytes));
  hipdnn_check(hipdnnFree_ext(*handle, data));

  int wrong = 0;
  for (int index = 0; index < kSize; ++index) {
    const double value =
        expected(&host[0], &host[kSize], &host[2 * kSize], index / kHeadDim, index % kHeadDim);
    wrong += !(std::abs(host[3 * kSize + index] - value) < 1e-3);
  }
  const char* device;
  hipdnn_check(hipdnnGetDevice_ext(*handle, &device));
  std::cout << "ran on " << device << "; " << wrong << " of " << kSize << " values are wrong\n";
  return wrong != 0;
}
