// Drafts: the JSON in which a frontend and the library exchange graphs. hipdnn_ext.h gives the
// format. A draft may leave things unset, and has its extension fields in their nodes.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.hpp"
#include "graph/limits.hpp"

namespace hipdnn {

enum class JsonDialect { file, draft };

constexpr int kExtensionVersion = 1;

// A draft is never stored. Its limit leaves room for any graph that a binary file can hold.
inline void check_json_size(size_t bytes, JsonDialect dialect) {
  constexpr size_t kMaxDraftBytes = 16 * kMaxSerializedBytes;
  if (dialect == JsonDialect::file) check_serialized_size(bytes);
  if (bytes > kMaxDraftBytes)
    invalid("the draft is over the limit of ", kMaxDraftBytes >> 20, " MiB");
}

// Only infer() and execution_order() may be given the result.
Graph from_draft(std::string_view text);
std::string to_draft(const Graph& graph);

// What infer() filled in.
struct Inference {
  struct Entry {
    int index;                // the node's place in the draft
    NodePtr node;             // complete, with any extension fields in place
    std::vector<int> fields;  // its parameters that were inferred
  };
  std::vector<Entry> nodes;  // in the order of execution
  TensorList tensors;        // those that had something unset
};

// Completes the draft's tensors in place. It reports a broken rule only where that leaves a shape
// unknown: a graph that is complete can be saved, whether or not it is valid.
Inference infer(const Graph& draft);
std::string inference_json(const Inference& inference);

bool uses_extension(const Node& node);

// For a draft, floats keep the digits that the custom op's data has. Otherwise those of upstream's
// fields are rounded to float32, so that they mean the same with an extension field as without.
NodePtr expand_extension(const NodePtr& node, JsonDialect dialect);

// The inverse: a custom op, if the node sets an extension field.
NodePtr fold_extension(const NodePtr& node);

}  // namespace hipdnn
