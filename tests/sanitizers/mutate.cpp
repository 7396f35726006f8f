#include "mutate.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <random>

#include "client.hpp"

namespace client {
namespace {

using Json = nlohmann::json;
using Numbers = std::vector<int64_t>;

constexpr const char* kTypes[] = {"float",    "half",     "bfloat16", "double",
                                  "int32",    "int64",    "int8",     "fp8_e4m3",
                                  "fp8_e8m0", "fp4_e2m1", "fp6_e2m3", "boolean"};

// Packed, with the axes in the order that they had.
void repack(Json& tensor) {
  const Numbers dims = tensor["dims"];
  Numbers strides = tensor["strides"];
  std::vector<int> axes(dims.size());
  std::iota(axes.rbegin(), axes.rend(), 0);
  std::ranges::stable_sort(axes, {}, [&](int axis) { return strides[axis]; });
  uint64_t step = 1;
  for (const int axis : axes) {
    if (strides[axis] == 0) continue;
    strides[axis] = int64_t(step);
    step *= dims[axis];
  }
  tensor["strides"] = strides;
}

void collect_leaves(Json& json, std::vector<Json*>& leaves) {
  if (!json.is_structured()) return leaves.push_back(&json);
  for (Json& item : json) collect_leaves(item, leaves);
}

bool is_valid(const Json& graph) {
  try {
    call(hipdnnBackendValidateGraph_ext, from_json(graph.dump()).get());
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

class Mutator {
 public:
  Mutator(Json& graph, unsigned seed) : graph_(graph), tensors_(graph["tensors"]), random_(seed) {}

  void mutate() {
    if (tensors_.empty()) return;
    constexpr void (Mutator::* kKinds[])() = {&Mutator::replace_size,   &Mutator::replace_size,
                                              &Mutator::replace_size,   &Mutator::grow_axis,
                                              &Mutator::grow_padding,   &Mutator::replace_type,
                                              &Mutator::change_stride,  &Mutator::change_setting,
                                              &Mutator::change_setting, &Mutator::change_tensor};
    (this->*kKinds[below(std::size(kKinds))])();
  }

 private:
  size_t below(size_t count) { return random_() % count; }
  Json& any_of(Json& array) { return array[below(array.size())]; }

  // Small, or beside a power of two, and most often one at which an integer type ends.
  int64_t any_size() {
    constexpr int kEdges[] = {15, 16, 20, 24, 30, 31, 31, 32, 32, 40, 59, 60, 61, 62};
    if (below(3) == 0) return 1 + below(9);
    if (below(16) == 0) return INT64_MAX - below(2);
    const int power = below(2) ? kEdges[below(std::size(kEdges))] : 1 + below(below(2) ? 9 : 62);
    return (int64_t{1} << power) + (below(2) ? 0 : int64_t(below(3)) - 1);
  }

  int64_t any_number() {
    if (below(16) == 0) return below(2) ? 0 : INT64_MIN;
    return below(6) == 0 ? -any_size() : any_size();
  }

  // Applies `change` to every dim. Strides of 0 on the inputs let the sizes outgrow any memory.
  void change_dims(auto change) {
    for (Json& tensor : tensors_) {
      Numbers dims = tensor["dims"];
      for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = change(axis, dims[axis]);
      if (tensor["dims"] == Json(dims)) continue;
      tensor["dims"] = dims;
      repack(tensor);
    }
  }

  // Sizes that are equal usually have to be.
  void replace_size() {
    const Numbers dims = any_of(tensors_)["dims"];
    const size_t chosen = below(dims.size());
    const bool on_any_axis = dims[chosen] != 1 && below(2);
    const int64_t size = any_size();
    change_dims([&](size_t axis, int64_t old) {
      return old == dims[chosen] && (on_any_axis || axis == chosen) ? size : old;
    });
  }

  // As a convolution's input and output grow together, while its filter stays.
  void grow_axis() {
    const Numbers dims = any_of(tensors_)["dims"];
    const size_t chosen = below(dims.size());
    const uint64_t growth = uint64_t(any_size()) - dims[chosen];
    change_dims([&](size_t axis, int64_t old) {
      return axis == chosen && old >= dims[chosen] ? int64_t(old + growth) : old;
    });
  }

  // Together with the pooling window, or with y, which is right if the stride is 1.
  void grow_padding() {
    Json& node = any_of(graph_["nodes"]);
    Json& settings = node.contains("parameters") ? node["parameters"] : node;
    if (!settings.contains("pre_padding")) return grow_axis();
    const size_t axis = below(3);
    const uint64_t growth = any_size();
    const auto grow = [&](Json& list, size_t place) {
      if (place < list.size()) list[place] = int64_t(list[place].get<int64_t>() + growth);
    };
    grow(settings[below(2) ? "pre_padding" : "post_padding"], axis);
    if (settings.contains("window") && below(2)) return grow(settings["window"], axis);
    const Json outputs = node.value("outputs", node), inputs = node.value("inputs", node);
    const Json uid = outputs.value("y_tensor_uid", inputs.value("dy_tensor_uid", Json()));
    for (Json& tensor : tensors_) {
      if (tensor["uid"] != uid) continue;
      grow(tensor["dims"], axis + 2);
      repack(tensor);
    }
  }

  void replace_type() {
    const Json old = any_of(tensors_)["data_type"];
    const char* type = kTypes[below(below(2) ? 4 : std::size(kTypes))];
    const bool everywhere = below(3);
    for (Json& tensor : tensors_) {
      if (tensor["data_type"] == old && !tensor.contains("value") && (everywhere || below(2)))
        tensor["data_type"] = type;
    }
  }

  void change_stride() {
    Json& tensor = any_of(tensors_);
    any_of(tensor["strides"]) = below(3) ? any_number() : 0;
    if (below(3) == 0) repack(tensor);
  }

  void change_leaf(Json& owner) {
    std::vector<Json*> leaves;
    collect_leaves(owner, leaves);
    Json& leaf = *leaves[below(leaves.size())];
    if (leaf.is_boolean()) {
      leaf = !leaf.get<bool>();
    } else if (!leaf.is_string()) {
      leaf = below(3) == 0 ? any_of(tensors_)["uid"] : Json(any_number());
    }
  }

  void change_setting() { change_leaf(any_of(graph_["nodes"])); }

  void change_tensor() {
    Json& tensor = any_of(tensors_);
    if (below(4) == 0) {
      tensor["ragged_offset_tensor_uid"] = any_of(tensors_)["uid"];
      if (below(2) == 0) tensor["ragged_offset_multiplier"] = any_number();
    } else {
      change_leaf(tensor);
    }
  }

  Json &graph_, &tensors_;
  std::mt19937_64 random_;
};

}  // namespace

// Extremes in several places at once add no coverage on the way, so the fuzzer would not keep the
// steps that lead there. This takes them all in one go, and takes back those that break a rule.
std::string mutated(const std::string& text, unsigned seed) {
  std::mt19937 random(seed);
  Json graph = Json::parse(text);
  for (int steps = random() % 10; steps >= 0; --steps) {
    Json changed = graph;
    Mutator(changed, random()).mutate();
    if ((steps == 0 && random() % 3 == 0) || is_valid(changed)) graph = std::move(changed);
  }
  return graph.dump();
}

std::string with_gaps(const std::string& draft, unsigned seed) {
  constexpr const char* kKeys[] = {"strides", "dims", "data_type"};
  std::mt19937 random(seed);
  Json graph = Json::parse(draft);
  Json& tensors = graph["tensors"];
  for (int gaps = random() % 3; gaps >= 0 && !tensors.empty(); --gaps) {
    // Results tend to come last, and only their gaps can be filled.
    Json& tensor = tensors[std::max(random() % tensors.size(), random() % tensors.size())];
    for (const char* key : kKeys) {
      if (random() % 3 != 0) tensor.erase(key);
    }
  }
  return graph.dump();
}

}  // namespace client
