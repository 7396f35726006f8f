// Builds the program of an epilogue or a prologue. The CPU interprets it, and for a GPU it is
// written out as a functor in front of the kernel. Both use the formulas of common/formulas.h.
//
// Every intermediate is rounded to its tensor's type, so results are bit-identical, fused or not.
// An intermediate is stored only if it is an output, or if another step reads it.
#include "program/fusion.hpp"

#include <algorithm>
#include <limits>

#include "graph/operations.hpp"

namespace hipdnn {
namespace {

static_assert(int(Formula::RELU_FWD) == int(PointwiseMode::RELU_FWD) &&
              kFormulas == int(PointwiseMode::TANH_FWD) + 1);

constexpr float kInfinity = std::numeric_limits<float>::infinity();

FormulaParameters parameters_of(const Node& node, Formula formula) {
  const auto get = [&](Field<std::optional<double>> field, float otherwise) {
    return float(node.get(field).value_or(otherwise));
  };
  switch (formula) {
    case Formula::RELU_FWD:
    case Formula::RELU_BWD:
      return {get(Pointwise::relu_lower_clip_slope, 0), get(Pointwise::relu_lower_clip, 0),
              get(Pointwise::relu_upper_clip, kInfinity)};
    case Formula::ELU_FWD:
    case Formula::ELU_BWD:
      return {get(Pointwise::elu_alpha, 1)};
    case Formula::SOFTPLUS_FWD:
    case Formula::SOFTPLUS_BWD:
      return {get(Pointwise::softplus_beta, 1)};
    case Formula::SWISH_FWD:
    case Formula::SWISH_BWD:
      return {get(Pointwise::swish_beta, 1)};
    default:
      return {};
  }
}

// The compute type is the least that a node is worked out in. Integers are 64 bits wide, and floats
// are doubles if the compute type, the output or an input has values that a float lacks.
DataType arithmetic_of(const Instruction& node, DataType compute_type,
                       const std::array<DataType, 3>& inputs) {
  const auto [slope, low, high] = node.parameters;
  const bool is_relu = node.formula == Formula::RELU_FWD || node.formula == Formula::RELU_BWD;
  const bool can_be_integer =
      has_integer_form(node.formula) && (!is_relu || (slope == 0 && low == 0 && high == kInfinity));
  const bool wants_integer = compute_type == DataType::BOOLEAN
                                 ? std::ranges::all_of(inputs, is_integer)
                                 : is_integer(compute_type);
  const bool only_copies = node.formula == Formula::GEN_INDEX ||
                           (node.formula == Formula::IDENTITY && inputs[0] == node.type);
  if (only_copies) return held_type(inputs[0]);
  if (wants_integer && can_be_integer) return DataType::INT64;
  const auto is_wide = [](DataType type) { return held_type(type) != DataType::FLOAT; };
  const bool needs_double = is_wide(compute_type) || node.type == DataType::DOUBLE ||
                            std::ranges::any_of(inputs, is_wide);
  return needs_double ? DataType::DOUBLE : DataType::FLOAT;
}

}  // namespace

Axes axes_from(int first, int end) {
  Axes axes;
  for (int axis = first; axis < end; ++axis) axes.push_back(axis);
  return axes;
}

Fusion::Fusion(const Graph& graph, const Tensor& result) : dims_(result.dims) {
  require_not_ragged(result);
  add_write(graph, add({Opcode::result, result.type}, graph.slot_of(result)));
}

Fusion::Fusion(const Graph& graph, const Group& group)
    : Fusion(graph, group, std::span(group.nodes).subspan(group.prologue_nodes)) {}

Fusion Fusion::prologue_of(const Graph& graph, const Group& group) {
  Fusion prologue(graph, group, std::span(group.nodes).first(group.prologue_nodes));
  prologue.returned_ = prologue.value_of(graph, *group.prologue_result);
  return prologue;
}

Fusion::Fusion(const Graph& graph, const Group& group, std::span<const NodePtr> nodes)
    : dims_(group.shape->dims) {
  std::vector<u8> results;
  for (const NodePtr& node : nodes) {
    if (node->schema->kind != OperationKind::pointwise) {
      require_not_ragged(*group.shape);
      add({Opcode::result, group.shape->type}, graph.slot_of(*group.shape));
    } else {
      try {
        add_node(graph, *node);
      } catch (const Error& error) {
        fail(error.status(), describe(*node), ": ", error.what());
      }
    }
    results.push_back(u8(program_.size() - 1));
  }
  // Writes come last, so that an output may lie exactly where an input does.
  for (const u8 value : results) {
    if (std::ranges::count(group.unstored, value_slots_[value]) == 0) add_write(graph, value);
  }
}

i64 Fusion::elements() const {
  i64 count = 1;
  for (const int64_t dim : dims_) {
    if (__builtin_mul_overflow(count, dim, &count))
      invalid("the output has more elements than the limit of int64");
  }
  return count;
}

u8 Fusion::add(const Instruction& instruction, int slot) {
  program_.push_back(instruction);
  value_slots_.push_back(slot);
  return u8(program_.size() - 1);
}

u8 Fusion::value_of(const Graph& graph, const Tensor& tensor) {
  const int slot = graph.slot_of(tensor);
  if (const auto known = std::ranges::find(value_slots_, slot); known != value_slots_.end())
    return u8(known - value_slots_.begin());
  require_not_ragged(tensor);
  if (!tensor.is_by_value())
    return add({Opcode::read, tensor.type, add_tensor(slot, tensor)}, slot);
  scalar_slots_.push_back(slot);
  return add({Opcode::scalar, tensor.type, u8(scalar_slots_.size() - 1)}, slot);
}

u8 Fusion::index_along(int64_t axis) {
  Numbers strides(dims_.size());
  strides.at(axis) = 1;
  tensors_.push_back({Epilogue::kNoSlot, strides});
  return add({Opcode::index, DataType::INT64, u8(tensors_.size() - 1)});
}

void Fusion::add_node(const Graph& graph, const Node& node) {
  const Tensor& out = *node.get(Pointwise::out_0);
  require_not_ragged(out);
  Instruction instruction{Opcode::compute, out.type};
  instruction.formula = Formula(node.get(Pointwise::mode));
  instruction.parameters = parameters_of(node, instruction.formula);

  const u8 first = instruction.formula == Formula::GEN_INDEX
                       ? index_along(*node.get(Pointwise::axis))
                       : value_of(graph, *node.get(Pointwise::in_0));
  const Tensor* const others[] = {nullptr, node.get(Pointwise::in_1), node.get(Pointwise::in_2)};
  std::array<DataType, 3> types;
  for (int i = 0; i < 3; ++i) {
    instruction.inputs[i] = others[i] ? value_of(graph, *others[i]) : first;
    types[i] = program_[instruction.inputs[i]].type;
  }
  instruction.arithmetic = arithmetic_of(instruction, node.compute_type, types);
  add(instruction, graph.slot_of(out));
}

// Its axes line up with the result's from the last, and those of size 1 broadcast.
u8 Fusion::add_tensor(int slot, const Tensor& tensor) {
  Numbers strides(dims_.size());
  for (size_t back = 1; back <= std::min(tensor.rank(), dims_.size()); ++back) {
    const size_t axis = tensor.rank() - back;
    if (tensor.dims[axis] > 1) strides[dims_.size() - back] = tensor.strides[axis];
  }
  tensors_.push_back({slot, strides});
  return u8(tensors_.size() - 1);
}

void Fusion::add_write(const Graph& graph, u8 value) {
  const int slot = value_slots_[value];
  const Tensor& tensor = *graph.tensors[slot];
  add({Opcode::write, tensor.type, add_tensor(slot, tensor), {value}});
  strides_ = tensor.strides;
}

Epilogue Fusion::over(const Axes& rows, const Axes& columns) const {
  Epilogue epilogue;
  epilogue.program_ = program_;
  epilogue.scalar_slots_ = scalar_slots_;
  epilogue.returned_ = returned_;
  for (const Access& tensor : tensors_) epilogue.tensor_slots_.push_back(tensor.slot);

  EpilogueArgs& args = epilogue.args_;
  args.instruction_count = int(program_.size());
  args.tensor_count = int(tensors_.size());
  // Whether every tensor steps along `axis` as if the last axis added went on.
  const auto continues = [&](int axis) {
    const int last = args.axes - 1;
    for (int t = 0; t < args.tensor_count; ++t) {
      const __int128 next = __int128(args.tensors[t].strides[last]) * args.sizes[last];
      if (tensors_[t].strides[axis] != next) return false;
    }
    return true;
  };
  const auto add_axes = [&](const Axes& axes) {
    const int first = args.axes;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (dims_[*axis] == 1) continue;
      if (args.axes > first && continues(*axis)) {
        args.sizes[args.axes - 1] *= dims_[*axis];
        continue;
      }
      for (int t = 0; t < args.tensor_count; ++t)
        args.tensors[t].strides[args.axes] = tensors_[t].strides[*axis];
      args.sizes[args.axes++] = dims_[*axis];
    }
  };
  add_axes(columns);
  if (args.axes == 0) args.sizes[args.axes++] = 1;
  args.column_axes = args.axes;
  add_axes(rows);
  return epilogue;
}

Epilogue Fusion::over_all() const {
  Axes axes = axes_from(0, int(dims_.size()));
  std::ranges::stable_sort(axes, std::greater(), [&](int axis) { return strides_[axis]; });
  return over({}, axes);
}

}  // namespace hipdnn
