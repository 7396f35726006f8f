#include "program/score_staging.hpp"

#include <algorithm>
#include <set>
#include <span>

#include "gpu/attention/program.h"
#include "support/text.hpp"

namespace hipdnn {
namespace {

std::span<const ScoreInstruction> instructions_of(const ScoreCode& code) {
  return {code.instructions, size_t(code.count)};
}

std::span<const int> inputs_of(const ScoreInstruction& instruction) {
  return {instruction.inputs, size_t(instruction.input_count)};
}

struct Dependence {
  unsigned arguments = 0;  // a bit for each ScoreArgument
  int cost = 0;            // in instructions, roughly, and 0 for a constant
  std::optional<Follows> follows;
};

std::vector<Dependence> dependences(const ScoreCode& code) {
  using Slow = ScoreOps<ScoreOp::gather, ScoreOp::divide, ScoreOp::remainder, ScoreOp::erf,
                        ScoreOp::exp, ScoreOp::exp2, ScoreOp::log, ScoreOp::sigmoid, ScoreOp::sin,
                        ScoreOp::sqrt, ScoreOp::tan, ScoreOp::tanh>;
  const auto growth = growth_along_diagonals(code);
  std::vector<Dependence> all;
  for (const ScoreInstruction& each : instructions_of(code)) {
    Dependence found{.arguments = each.op == ScoreOp::argument ? 1u << each.immediate : 0};
    for (const int input : inputs_of(each)) {
      found.arguments |= all[input].arguments;
      found.cost = std::max(found.cost, all[input].cost);
    }
    if (each.op != ScoreOp::argument &&
        (found.arguments || found.cost || each.op == ScoreOp::gather))
      found.cost += Slow::has(each.op) ? 8 : 1;
    const auto reads = [&](ScoreArgument argument) { return found.arguments >> int(argument) & 1; };
    if (reads(ScoreArgument::query) && reads(ScoreArgument::key)) {
      if (growth[all.size()] == 0) found.follows = Follows::distance;
    } else if (!reads(ScoreArgument::score)) {
      found.follows = reads(ScoreArgument::query) ? Follows::query
                      : reads(ScoreArgument::key) ? Follows::key
                                                  : Follows::nothing;
    }
    all.push_back(found);
  }
  return all;
}

}  // namespace

std::vector<std::optional<int>> growth_along_diagonals(const ScoreCode& code) {
  using Comparisons =
      ScoreOps<ScoreOp::equal, ScoreOp::not_equal, ScoreOp::less, ScoreOp::less_equal>;
  std::vector<std::optional<int>> growth;
  for (const ScoreInstruction& each : instructions_of(code)) {
    const auto of = [&](int input) { return growth[each.inputs[input]]; };
    std::optional<int> found;
    if (each.op == ScoreOp::argument) {
      if (each.type != DataType::FLOAT) found = each.immediate >= int(ScoreArgument::query);
    } else if (std::all_of(each.inputs, each.inputs + each.input_count,
                           [&](int input) { return growth[input] == 0; })) {
      found = 0;
    } else if (each.type != DataType::FLOAT && of(0)) {
      if (each.op == ScoreOp::convert) found = of(0);
      if (each.op == ScoreOp::negate) found = -*of(0);
      if (each.op == ScoreOp::add && of(1)) found = *of(0) + *of(1);
      if (each.op == ScoreOp::subtract && of(1)) found = *of(0) - *of(1);
      if (Comparisons::has(each.op) && of(0) == of(1)) found = 0;
    }
    growth.push_back(found && std::abs(*found) <= 2 ? found : std::nullopt);
  }
  return growth;
}

StagedPlan plan_staging(const ScoreCode& code) {
  constexpr int kLeastCost = 3, kMostSlots = 6;  // which the widest tiles leave room for
  constexpr u8 kStagedUses = kForScore | kForDerivative | kForMask;
  const std::vector<Dependence> found = dependences(code);
  std::set<int> wanted{code.score, code.derivative, code.mask};
  wanted.erase(ScoreCode::kNone);
  for (int n = 0; n < code.count; ++n) {
    const std::span inputs = inputs_of(code.instructions[n]);
    if (!found[n].follows && code.instructions[n].uses & kStagedUses)
      wanted.insert(inputs.begin(), inputs.end());
  }
  StagedPlan plan;
  if (code.mask != ScoreCode::kNone && found[code.mask].follows == Follows::distance &&
      found[code.mask].cost >= kLeastCost) {
    plan.masks_by_distance = true;
    wanted.erase(code.mask);
  }
  for (const Dependence& each : found) plan.is_shared.push_back(each.follows.has_value());
  for (const int n : wanted) {
    const int slots = bits_of(code.instructions[n].type) / 32;
    if (!found[n].follows || found[n].cost < kLeastCost ||
        plan.slots + slots + plan.masks_by_distance > kMostSlots)
      continue;
    plan.places[n] = concat("Staged<", plan.slots, ", Follows(", int(*found[n].follows), "), ",
                            int(code.instructions[n].uses == kForMask), ">");
    plan.slots += slots;
  }
  plan.slots += plan.masks_by_distance;
  return plan;
}

}  // namespace hipdnn
