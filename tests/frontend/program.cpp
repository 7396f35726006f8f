// Usage: program CASE [ARGUMENT]
#include "behaviour.hpp"
#include "clients.hpp"
#include "support.hpp"

// So that the order in which they are returned is saved too.
template <class Results>
void number_results(const Results& results) {
  for (size_t index = 0; index < results.size(); ++index) {
    if (results[index]) results[index]->set_uid(100 + index);
  }
}

void number_results(const T& result) { result->set_uid(100); }

#include "walk.hpp"

void save(const Graph& graph, const std::string& name) {
  const auto [data, error] = graph.to_binary();
  EXPECT_OK(error);
  write_file(name, data);
}

void walk(const std::string& name) {
  Graph graph;
  set_types(graph.set_name("walk"), DataType::HALF);
  add_node(graph, name);
  if (name.find("-inferred") != std::string::npos) EXPECT_OK(graph.validate());
  save(graph, "binary");
  write_file("json", graph.to_json().first);
}

void save_again(const std::string&) {
  Graph graph;
  EXPECT_OK(graph.from_binary(read_file("given")));
  save(graph, "unchanged");
  save(graph.set_name("again"), "again");
}

#define CASE(name) \
  if (std::string(arguments[1]) == #name) return name(count > 2 ? arguments[2] : ""), 0

int main(int count, char** arguments) {
  initializeFrontendLogging();
  CASE(walk);
  CASE(save_again);
  CASE(ep_convolution);
  CASE(ep_gemm);
  CASE(ep_pointwise);
  CASE(ep_rmsnorm);
  CASE(ep_attention);
  CASE(ep_custom_op);
  CASE(torch_convolution);
  CASE(torch_batchnorm);
  CASE(torch_attention);
  CASE(steps_out_of_order);
  CASE(bad_graphs);
  CASE(no_engine);
  CASE(uids_and_order);
  CASE(scalars);
  CASE(narrow_floats);
  CASE(knobs);
  CASE(saving);
  CASE(overrides);
  CASE(handles);
  std::cerr << "no such case\n";
  return 2;
}
