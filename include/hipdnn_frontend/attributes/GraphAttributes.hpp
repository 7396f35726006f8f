// What a graph has besides its nodes.
#pragma once

#include <hipdnn_frontend/detail/Field.hpp>

namespace hipdnn_frontend::graph {

struct GraphAttributes {
  std::string name;
  DataType compute_data_type = DataType::NOT_SET;       // of a node that has none
  DataType intermediate_data_type = DataType::NOT_SET;  // of a virtual tensor that has none
  DataType io_data_type = DataType::NOT_SET;            // of any other tensor that has none
  std::optional<int64_t> preferred_engine_id;
  bool is_override_shape_enabled = false;

  std::vector<detail::Field> fields() {
    return {{"name", name},
            {"compute_data_type", compute_data_type},
            {"intermediate_data_type", intermediate_data_type},
            {"io_data_type", io_data_type},
            {"preferred_engine_id", preferred_engine_id},
            {"is_override_shape_enabled", is_override_shape_enabled}};
  }
};

}  // namespace hipdnn_frontend::graph
