// Finds the values of a score program that rows, columns or diagonals of the scores share.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/score_program.h"

namespace hipdnn {

// How much each value grows when the query and the key both grow by 1, where that is plain.
std::vector<std::optional<int>> growth_along_diagonals(const ScoreCode& code);

struct StagedPlan {
  std::vector<bool> is_shared;        // by value
  std::map<int, std::string> places;  // by staged value: the text of its Staged
  int slots = 0;
  bool masks_by_distance = false;  // the last slot holds the mask, as a bit for each diagonal
};

// Stages the costly shared values that are results, or inputs of what differs from score to score.
StagedPlan plan_staging(const ScoreCode& code);

}  // namespace hipdnn
