#include "plugins/policies.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>

#include "graph/json_reader.hpp"
#include "graph/limits.hpp"
#include "plugins/session.hpp"
#include "plugins/tunings.hpp"
#include "runtime/shared_library.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

bool contains(const Numbers& ids, int64_t id) { return std::ranges::find(ids, id) != ids.end(); }

// A name, a decimal id, or an id as hex_id() writes it.
int64_t id_from(std::string_view text) {
  const auto parses = [](std::string_view digits, auto& number, int base) {
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data(), end, number, base);
    return result.ec == std::errc{} && result.ptr == end;
  };
  if (int64_t id; parses(text, id, 10)) return id;
  if (uint64_t id; text.starts_with("0x") && parses(text.substr(2), id, 16)) return int64_t(id);
  return id_of(text);
}

// Of a comma-separated variable.
Numbers ids_in(const char* variable) {
  const std::string text = environment(variable);
  if (text.empty()) return {};
  Numbers ids;
  std::istringstream list(text);
  for (std::string item; std::getline(list >> std::ws, item, ',');) {
    item.erase(item.find_last_not_of(" \t") + 1);
    if (!item.empty()) ids.push_back(id_from(item));
  }
  return ids;
}

// Upstream's rules call these three by other names.
std::string_view our_name(std::string_view operation) {
  if (operation == "sdpa_fwd") return "sdpa";
  if (operation == "sdpa_bwd") return "sdpa_backward";
  return operation == "batchnorm_training" ? "batchnorm" : operation;
}

// -1 matches any size.
bool matches(const Numbers& pattern, const Numbers& sizes) {
  return std::equal(pattern.begin(), pattern.end(), sizes.begin(), sizes.end(),
                    [](int64_t wanted, int64_t size) { return wanted == -1 || wanted == size; });
}

// Prefers an engine for an operation whose inputs have given dims, and perhaps strides.
class Rule {
 public:
  explicit Rule(const JsonValue& value) {
    static constexpr std::string_view kKeys[] = {"op", "engine_name", "tensors"};
    static constexpr std::string_view kTensorKeys[] = {"dim", "stride"};
    JsonObject rule(value);
    operation_ = our_name(rule.at("op").string());
    engine_id = id_from(rule.at("engine_name").string());
    rule.at("tensors").for_each([&](const JsonValue& item) {
      JsonObject tensor(item);
      const std::optional<JsonValue> strides = tensor.find("stride");
      inputs_.push_back({tensor.at("dim").integers(), strides ? strides->integers() : Numbers{}});
      tensor.warn_of_unknown_keys(kTensorKeys);
    });
    rule.warn_of_unknown_keys(kKeys);
  }

  bool applies_to(const Node& node) const {
    if (node.schema->name != operation_) return false;
    TensorList inputs;
    node.for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      if (!field.is_output) inputs.push_back(tensor);
    });
    return std::equal(
        inputs_.begin(), inputs_.end(), inputs.begin(), inputs.end(),
        [](const Pattern& pattern, const TensorPtr& tensor) {
          return matches(pattern.dims, tensor->dims) &&
                 (pattern.strides.empty() || matches(pattern.strides, tensor->strides));
        });
  }

  int64_t engine_id;

 private:
  struct Pattern {
    Numbers dims, strides;
  };

  std::string operation_;
  std::vector<Pattern> inputs_;
};

std::string read_file(const std::string& path) {
  std::error_code error;
  const uintmax_t size = std::filesystem::file_size(path, error);
  if (error) invalid(error.message());
  if (size > kMaxSerializedBytes)
    invalid("it is over the limit of ", kMaxSerializedBytes >> 20, " MiB");
  std::string text(size, '\0');
  if (!std::ifstream(path).read(text.data(), std::streamsize(size))) invalid("it cannot be read");
  return text;
}

// Read afresh each time, so that an edit takes effect at once.
std::vector<Rule> configured_rules() {
  const std::string path = environment("HIPDNN_HEUR_CONFIG_PATH");
  if (path.empty()) return {};
  try {
    const std::string text = read_file(path);
    const Json json = parse_json(text);
    std::vector<Rule> rules;
    JsonObject(JsonValue(json, "")).at("engine_overrides").for_each([&](const JsonValue& rule) {
      rules.emplace_back(rule);
    });
    return rules;
  } catch (const Error& error) {
    log(HIPDNN_SEV_WARN, "HIPDNN_HEUR_CONFIG_PATH \"", path, "\" is ignored: ", error.what());
    return {};
  }
}

// The candidates that are listed, once each, in the list's order.
Numbers in_order_of(const Numbers& listed, const Candidates& candidates) {
  Numbers ranked;
  for (const int64_t id : listed) {
    if (contains(candidates.ids, id) && !contains(ranked, id)) ranked.push_back(id);
  }
  return ranked;
}

// A stored ranking says nothing of an engine that it did not measure, so it must have them all.
Numbers rank_as_measured(const Candidates& candidates) {
  if (candidates.ids.size() == 1) return {};
  const Numbers ranked =
      in_order_of(find_ranking(candidates.engines.device.target(), candidates.graph), candidates);
  return ranked.size() == candidates.ids.size() ? ranked : Numbers();
}

// The first rule to apply to a node puts its engine first. With none, a stored ranking decides.
Numbers rank_by_config(const Candidates& candidates) {
  const std::vector<Rule> rules = configured_rules();
  for (const NodePtr& node : candidates.graph.nodes) {
    for (const Rule& rule : rules) {
      if (!rule.applies_to(*node)) continue;
      if (!contains(candidates.ids, rule.engine_id)) return {};
      Numbers ranked = candidates.ids;
      std::stable_partition(ranked.begin(), ranked.end(),
                            [&](int64_t id) { return id == rule.engine_id; });
      return ranked;
    }
  }
  return rank_as_measured(candidates);
}

// The variable, if it is set, lists the only engines that may run.
Numbers rank_statically(const Candidates& candidates) {
  const Numbers listed = ids_in("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER");
  return listed.empty() ? candidates.ids : in_order_of(listed, candidates);
}

constexpr Policy kPolicies[] = {
    {"SelectionHeuristic::Config", rank_by_config},
    {"SelectionHeuristic::StaticOrdering", rank_statically},
};

// One policy's ranking, or else why it has none.
struct Answer {
  Numbers ranked;
  std::string reason;
};

Answer ask_plugins(int64_t id, const Candidates& candidates) {
  for (const auto& session : candidates.engines.heuristics) {
    const HeuristicPlugin::Entry* policy = session->plugin().entry_with(id);
    if (!policy) continue;
    try {
      return {session->rank(id, candidates.graph, candidates.ids), policy->name + " declines"};
    } catch (const Error& error) {
      const std::string reason = concat("the policy ", policy->name, " is skipped: ", error.what());
      log(HIPDNN_SEV_WARN, reason);
      return {.reason = reason};
    }
  }
  log(HIPDNN_SEV_WARN, "no heuristic policy has the id ", id, ", which is skipped");
  return {.reason = concat("none has the id ", id)};
}

Answer ask(int64_t id, const Candidates& candidates) {
  for (const Policy& policy : kPolicies) {
    if (id_of(policy.name) == id)
      return {policy.rank(candidates), std::string(policy.name) + " declines"};
  }
  return ask_plugins(id, candidates);
}

}  // namespace

std::span<const Policy> all_policies() { return kPolicies; }

Numbers policy_order(const std::optional<Numbers>& set_by_caller) {
  Numbers ids = ids_in("HIPDNN_HEUR_POLICY_ORDER");
  if (!ids.empty()) return ids;
  if (set_by_caller) return *set_by_caller;
  for (const Policy& policy : kPolicies) ids.push_back(id_of(policy.name));
  return ids;
}

Numbers rank_engines(const Candidates& candidates, const Numbers& policy_ids) {
  std::string reasons;
  for (const int64_t id : policy_ids) {
    Answer answer = ask(id, candidates);
    if (!answer.ranked.empty()) return std::move(answer.ranked);
    reasons += (reasons.empty() ? "" : "; ") + answer.reason;
  }
  fail(HIPDNN_STATUS_INTERNAL_ERROR, "no heuristic policy ranks the engines that take the graph (",
       reasons.empty() ? "the order is empty" : reasons,
       "): see HIPDNN_HEUR_POLICY_ORDER and HIPDNN_HEUR_FALLBACK_ENGINE_ORDER");
}

}  // namespace hipdnn
