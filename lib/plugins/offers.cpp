#include "plugins/offers.hpp"

#include "planner/builtin.hpp"
#include "plugins/plugin_engine.hpp"
#include "support/text.hpp"

namespace hipdnn {

Offers::Offers(std::shared_ptr<const Graph> graph, std::shared_ptr<const EngineSet> engines)
    : graph_(std::move(graph)),
      engines_(std::move(engines)),
      planner_(std::make_shared<Planner>(graph_, engines_->device.target())) {}

OfferList Offers::all(bool find_first) const {
  OfferList offers;
  std::exception_ptr broken_rule;
  try {
    if (!engines_->built_in.empty()) {
      for (const Engine* engine : willing_engines(planner_->ask_engines()))
        offers.push_back(builtin_offer(planner_, *engine, engines_->device));
    }
  } catch (const Error& error) {
    if (error.status() != HIPDNN_STATUS_BAD_PARAM) throw;
    broken_rule = std::current_exception();
  }
  if (find_first && !offers.empty()) return {offers.front()};
  for (const auto& session : engines_->sessions) {
    const OfferList more = ask_plugin(session, graph_, engines_->device).offers;
    offers.insert(offers.end(), more.begin(), more.end());
    if (find_first && !offers.empty()) break;
  }
  if (broken_rule && offers.empty()) std::rethrow_exception(broken_rule);
  return offers;
}

std::shared_ptr<const Offer> Offers::of(int64_t engine_id) const {
  if (const Engine* engine = engines_->built_in_with(engine_id)) {
    try {
      planner_->plan(*engine);
    } catch (const Error& error) {
      invalid(engine->name, " does not take the graph: ", error.what());
    }
    return builtin_offer(planner_, *engine, engines_->device);
  }
  if (const auto session = engines_->session_with(engine_id)) {
    const PluginAnswer answer = ask_plugin(session, graph_, engines_->device);
    if (auto offer = answer.offer_of(engine_id)) return offer;
    invalid(session->plugin().entry_with(engine_id)->name,
            " does not take the graph: ", answer.reason);
  }
  const std::string known = joined(engines_->infos(), [](const EngineInfo& engine) {
    return concat(engine.name, " (", engine.id, ")");
  });
  invalid("no engine has id ", engine_id, "; there are ", known.empty() ? "none" : known);
}

std::vector<Offers::Answer> Offers::explain() const {
  std::vector<Answer> answers;
  if (!engines_->built_in.empty()) {
    for (const Verdict& verdict : planner_->ask_engines()) {
      answers.push_back({std::string(verdict.engine->name), verdict.engine->id(), verdict.is_yes(),
                         verdict.reason, verdict.plan});
    }
  }
  for (const auto& session : engines_->sessions) {
    PluginAnswer answer;
    try {
      answer = ask_plugin(session, graph_, engines_->device);
    } catch (const Error& error) {
      answer.reason = error.what();
    }
    for (const Plugin::Entry& engine : session->plugin().entries) {
      const bool is_yes = answer.offer_of(engine.id) != nullptr;
      answers.push_back({engine.name, engine.id, is_yes, is_yes ? "" : answer.reason});
    }
  }
  for (const auto& plugin : engines_->amd_only) {
    for (const Plugin::Entry& engine : plugin->entries)
      answers.push_back({engine.name, engine.id, false, amd_only_reason(*plugin)});
  }
  return answers;
}

}  // namespace hipdnn
