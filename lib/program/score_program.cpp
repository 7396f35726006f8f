#include "program/score_program.hpp"

#include <algorithm>
#include <climits>

#include "graph/results.hpp"
#include "program/operand.hpp"
#include "program/score_staging.hpp"
#include "runtime/config_text.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

using Op = ScoreOp;

constexpr int64_t kVersion = 1;
constexpr DataType kReal = DataType::FLOAT;

int inputs_of_formula(Op op) {
  using Unary = ScoreOps<Op::abs, Op::negate, Op::erf, Op::exp, Op::exp2, Op::floor, Op::log,
                         Op::sigmoid, Op::sin, Op::sqrt, Op::tan, Op::tanh>;
  return op == Op::select ? 3 : Unary::has(op) ? 1 : 2;
}

std::string value_text(int value) { return concat("v", value); }

const char* held_text(DataType type) {
  return type == kReal ? "T" : type == DataType::INT32 ? "int" : "i64";
}

std::string element_text(const ScoreInstruction& gather) {
  std::string text = "CaptureElement()";
  for (int axis = 0; axis < gather.input_count; ++axis) {
    text += concat(".at(captures.axes[", gather.first_axis + axis, "], ",
                   value_text(gather.inputs[axis]), ")");
  }
  return text;
}

std::string expression_text(const ScoreInstruction& instruction, bool may_be_staged) {
  constexpr const char* kArguments[] = {"score", "batch", "head", "query", "key"};
  const char* type = held_text(instruction.type);
  switch (instruction.op) {
    case Op::argument:
      return kArguments[instruction.immediate];
    case Op::constant:
      return concat(type, "(bits_as<", instruction.type == kReal ? "double" : "i64", ">(",
                    u64(instruction.immediate), "ull))");
    case Op::convert:
      return concat("converted<", type, ">(", value_text(instruction.inputs[0]), ")");
    case Op::gather:
      return concat(element_text(instruction), ".read<", type, ", ",
                    type_text(instruction.stored_type), ">(captures.data[", instruction.immediate,
                    "])");
    default:
      const bool is_real = instruction.type == kReal;
      if (is_real && may_be_staged && instruction.op == Op::multiply) {
        return concat("rounded_product(", value_text(instruction.inputs[0]), ", ",
                      value_text(instruction.inputs[1]), ")");
      }
      const char* more = is_real ? "T, Bits" : instruction.type == DataType::INT32 ? "u32" : "u64";
      return concat(is_real ? "real_op" : "integer_op", "<ScoreOp(", int(instruction.op), "), ",
                    type, ", ", more, ">(", value_text(instruction.inputs[0]), ", ",
                    value_text(instruction.inputs[1]), ", ", value_text(instruction.inputs[2]),
                    ")");
  }
}

}  // namespace

class ScoreProgram::Reader {
 public:
  Reader(ScoreProgram& program, const Graph& graph, const Node& node,
         std::span<const int64_t> words, const TensorList& captures)
      : program_(program), graph_(graph), node_(node), words_(words), captures_(captures) {}

  void read() {
    if (const int64_t version = next("the version"); version != kVersion) {
      unsupported(describe(node_), ": score_program has version ", version,
                  ", and this library reads ", kVersion);
    }
    read_captures();
    code_.count = next("the number of instructions", 1, kMaxScoreInstructions);
    while (std::ssize(instructions_) < code_.count) instructions_.push_back(read_instruction());
    code_.score = read_result("the score", kReal, kForScore, ScoreCode::kNone);
    code_.derivative = read_result("the derivative", kReal, kForDerivative, ScoreCode::kNone);
    code_.mask = read_result("the mask", DataType::INT32, kForMask, ScoreCode::kNone);
    code_.term_count = next("the number of gradient terms", 0, kMaxGradientTerms);
    for (GradientTerm& term : std::span(code_.terms, code_.term_count)) {
      term.gather = read_result("a term's gather", kReal, kForGradients);
      require(instructions_[term.gather].op == Op::gather, "a term must name a gather");
      term.factor = read_result("a term's factor", kReal, kForGradients);
    }
    require(at_ == words_.size(), "the program should end here");
    require(code_.score >= 0 || (code_.derivative < 0 && code_.term_count == 0),
            "derivatives need a score");
    spread_uses();
  }

  void read_gradients(const TensorList& gradients, DataType real_type) {
    if (gradients.empty()) return;
    std::vector<int> wanted;
    for (const GradientTerm& term : std::span(code_.terms, code_.term_count))
      wanted.push_back(int(instructions_[term.gather].immediate));
    std::ranges::sort(wanted);
    wanted.erase(std::unique(wanted.begin(), wanted.end()), wanted.end());
    if (gradients.size() != wanted.size()) {
      invalid_node(node_, "dcaptures has ", gradients.size(),
                   " tensors, but score_program has gradients for ", wanted.size());
    }
    for (size_t n = 0; n < wanted.size(); ++n) {
      const Operand gradient(graph_, gradients[n].get());
      const Numbers& dims = captures_[wanted[n]]->dims;
      const Numbers strides = packed_strides(dims);
      bool fits = gradients[n]->dims == dims && gradient.type == real_type;
      for (size_t axis = 0; fits && axis < dims.size(); ++axis)
        fits = dims[axis] == 1 || gradient.strides[axis] == strides[axis];
      if (!fits || gradient.elements() > INT_MAX) {
        invalid_node(node_, "dcaptures[", n, "] must be a row-major ", real_type, " ",
                     list_text(dims), ", of fewer than 2^31 elements");
      }
      program_.gradient_slots_.push_back(
          {wanted[n], gradient.slot, size_t(gradient.elements()) * bits_of(real_type) / 8});
    }
  }

 private:
  void read_captures() {
    if (captures_.size() > kMaxCaptures)
      invalid_node(node_, captures_.size(), " captures are over the limit of ", kMaxCaptures);
    int axes = 0;
    for (const TensorPtr& tensor : captures_) {
      const Operand capture(graph_, tensor.get());
      if (!is_loadable(capture.type))
        invalid_node(node_, "a capture cannot have type ", capture.type);
      if (capture.rank > kMaxCaptureRank || axes + capture.rank > kMaxCaptureAxes) {
        invalid_node(node_, "the limit is ", kMaxCaptureRank, " axes for a capture, and ",
                     kMaxCaptureAxes, " for all of them");
      }
      first_axes_.push_back(axes);
      program_.capture_slots_.push_back(capture.slot);
      for (int axis = 0; axis < capture.rank; ++axis) {
        if (std::max(capture.dims[axis], std::abs(capture.strides[axis])) > INT_MAX)
          invalid_node(node_, "the dims and strides of a capture must be below 2^31");
        program_.layout_.axes[axes++] = {u32(capture.dims[axis] - 1), int(capture.strides[axis])};
      }
    }
  }

  ScoreInstruction read_instruction() {
    ScoreInstruction made{};
    made.op = Op(next("an operation", 0, UINT8_MAX));
    made.type = DataType(next("a type", 0, UINT8_MAX));
    require(made.type == kReal || made.type == DataType::INT32 || made.type == DataType::INT64,
            "the type must be FLOAT, INT32 or INT64");
    switch (made.op) {
      case Op::argument:
        read_argument(made);
        break;
      case Op::constant:
        made.immediate = next("a constant");
        break;
      case Op::convert:
        read_inputs(made, 1, DataType::UNSET);
        break;
      case Op::gather:
        made.immediate = next("a capture", 0, std::ssize(captures_) - 1);
        made.stored_type = captures_[made.immediate]->type;
        made.first_axis = first_axes_[made.immediate];
        require(is_integer(made.stored_type) == (made.type != kReal),
                "a gather must give a real if its capture is a float, and else an integer");
        read_inputs(made, int(captures_[made.immediate]->rank()), DataType::INT32);
        break;
      default:
        require(made.type == kReal ? RealOps::has(made.op) : IntegerOps::has(made.op),
                "this type has no such operation");
        read_inputs(made, inputs_of_formula(made.op), made.type);
        std::fill(made.inputs + made.input_count, made.inputs + 3, made.inputs[0]);
    }
    return made;
  }

  // The rows of a strip may be of several heads.
  void read_argument(ScoreInstruction& made) {
    using enum ScoreArgument;
    made.immediate = next("an argument", int(score), int(key));
    const auto argument = ScoreArgument(made.immediate);
    require(made.type == (argument == score ? kReal : DataType::INT32),
            "the score is a real, and the other arguments are INT32");
    made.varies_by_row = argument == score || argument == head || argument == query;
    made.varies_by_column = argument == score || argument == key;
  }

  // UNSET takes any type.
  void read_inputs(ScoreInstruction& made, int count, DataType type) {
    made.input_count = count;
    for (int& input : std::span(made.inputs, count)) {
      input = next("an input", 0, std::ssize(instructions_) - 1);
      const ScoreInstruction& source = instructions_[input];
      require(type == DataType::UNSET || source.type == type, "an input has the wrong type");
      made.varies_by_row |= source.varies_by_row;
      made.varies_by_column |= source.varies_by_column;
    }
  }

  int read_result(const char* what, DataType type, ScoreUse use, int least = 0) {
    const int value = next(what, least, code_.count - 1);
    if (value == ScoreCode::kNone) return value;
    require(instructions_[value].type == type, "a result has the wrong type");
    instructions_[value].uses |= use;
    return value;
  }

  void spread_uses() {
    for (int n = code_.count - 1; n >= 0; --n) {
      const ScoreInstruction& user = instructions_[n];
      for (const int input : std::span(user.inputs, user.input_count))
        instructions_[input].uses |= user.uses;
      const bool is_score = user.op == Op::argument && user.type == kReal;
      require(!is_score || !(user.uses & kForMask), "the mask must not depend on the score");
    }
  }

  int64_t next(const char* what) {
    if (at_ == words_.size()) invalid_node(node_, "score_program ends before ", what);
    return words_[at_++];
  }

  int next(const char* what, int64_t least, int64_t most) {
    const int64_t word = next(what);
    if (word < least || word > most) {
      invalid_node(node_, "score_program[", at_ - 1, "] is ", word, ", but ", what,
                   " must be from ", least, " to ", most);
    }
    return int(word);
  }

  void require(bool holds, const char* rule) const {
    if (!holds) invalid_node(node_, "score_program[", at_ - 1, "]: ", rule);
  }

  ScoreProgram& program_;
  std::vector<ScoreInstruction>& instructions_ = program_.instructions_;
  ScoreCode& code_ = program_.code_;
  const Graph& graph_;
  const Node& node_;
  const std::span<const int64_t> words_;
  const TensorList& captures_;
  std::vector<int> first_axes_;
  size_t at_ = 0;
};

ScoreProgram::ScoreProgram(const Graph& graph, const Node& node, std::span<const int64_t> words,
                           const TensorList& captures, const TensorList& gradients,
                           DataType real_type) {
  Reader reader(*this, graph, node, words, captures);
  reader.read();
  reader.read_gradients(gradients, real_type);
}

ScoreCode ScoreProgram::code() const {
  ScoreCode code = code_;
  code.instructions = instructions_.data();
  return code;
}

unsigned ScoreProgram::features() const {
  return (code_.score >= 0 ? kScoreMod : 0u) | (code_.derivative >= 0 ? kScoreDerivative : 0u) |
         (code_.mask >= 0 ? kMaskMod : 0u) | (gradient_slots_.empty() ? 0u : kDcaptures);
}

unsigned ScoreProgram::diagonal_terms() const {
  const auto growth = growth_along_diagonals(code());
  unsigned bits = 0;
  for (int t = 0; t < code_.term_count; ++t)
    bits |= unsigned(growth[code_.terms[t].gather] == 0) << t;
  return bits;
}

int ScoreProgram::staged_slots() const { return plan_staging(code()).slots; }

bool ScoreProgram::masks_by_distance() const { return plan_staging(code()).masks_by_distance; }

Captures ScoreProgram::bind(const Invocation& invocation) const {
  Captures bound = layout_;
  for (size_t n = 0; n < capture_slots_.size(); ++n)
    bound.data[n] = invocation.pointers[capture_slots_[n]];
  for (const GradientSlot& gradient : gradient_slots_)
    bound.gradients[gradient.capture] = invocation.pointers[gradient.slot];
  return bound;
}

std::vector<std::span<std::byte>> ScoreProgram::gradients(const Invocation& invocation) const {
  std::vector<std::span<std::byte>> memory;
  for (const GradientSlot& gradient : gradient_slots_)
    memory.emplace_back(static_cast<std::byte*>(invocation.pointers[gradient.slot]),
                        gradient.bytes);
  return memory;
}

int ScoreProgram::first_tanh() const {
  std::vector<bool> follows_score(code_.count);
  for (int n = 0; n < code_.count; ++n) {
    const ScoreInstruction& at = instructions_[n];
    follows_score[n] = n == int(ScoreArgument::score) ||
                       std::any_of(at.inputs, at.inputs + at.input_count,
                                   [&](int input) { return follows_score[input]; });
    if (at.op == ScoreOp::tanh && follows_score[n] && at.uses & kForScore) return n;
  }
  return ScoreCode::kNone;
}

std::string ScoreProgram::gpu_text() const {
  std::string text =
      "#include \"gpu/attention/program.h\"\nnamespace hipdnn {\n"
      "template <class T, class Bits, class Hooks>\n"
      "HIPDNN_INLINE ScoreResults<T> run_score_program(const Captures& captures, T score, "
      "int batch, int head, int query, int key, const Hooks& hooks) {\n";
  const StagedPlan plan = plan_staging(code());
  const int tanh = first_tanh();
  for (int n = 0; n < code_.count; ++n) {
    std::string value = expression_text(instructions_[n], plan.is_shared[n]);
    if (plan.places.contains(n))
      value = concat("hooks.stage(", plan.places.at(n), "(), ", value, ")");
    if (n == tanh)
      value = concat("hooks.stage(TanhOf<T>{", value_text(instructions_[n].inputs[0]), "}, ", value,
                     ")");
    text += concat("  const ", held_text(instructions_[n].type), " ", value_text(n), " = ", value,
                   ";\n");
  }
  const auto result = [](int value, const char* otherwise) {
    return value == ScoreCode::kNone ? otherwise : value_text(value);
  };
  text += concat("  return {", result(code_.score, "score"), ", ", result(code_.derivative, "1"),
                 ", ", result(code_.mask, "1"), " != 0, ", code_.term_count, ", {");
  for (const GradientTerm& term : std::span(code_.terms, code_.term_count)) {
    const ScoreInstruction& gather = instructions_[term.gather];
    text += concat("{", gather.immediate, ", ", element_text(gather), ".number, ",
                   value_text(term.factor), "}, ");
  }
  return text + "}};\n}\n}\n";
}

}  // namespace hipdnn
