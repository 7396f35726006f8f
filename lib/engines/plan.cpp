#include "engines/plan.hpp"

#include <algorithm>

#include "graph/rules.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

constexpr size_t kWorkspaceAlignment = 256;

constexpr size_t aligned_up(size_t bytes) {
  return (bytes + kWorkspaceAlignment - 1) / kWorkspaceAlignment * kWorkspaceAlignment;
}

size_t grown(size_t workspace_bytes, size_t more) {
  if (more > size_t(INT64_MAX) - kWorkspaceAlignment - workspace_bytes)
    invalid("the workspace would need more bytes than the limit of int64");
  return workspace_bytes + more;
}

// Whether each axis steps over all that the axes with smaller strides span. A ragged tensor's
// offsets stand in for its first axis.
bool has_distinct_elements(const Tensor& tensor) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = tensor.ragged_offsets ? 1 : 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.dims[axis]);
  }
  std::sort(axes.begin(), axes.end());
  int64_t span = 1;
  for (const auto& [stride, size] : axes) {
    if (stride < span) return false;
    span += stride * (size - 1);
  }
  return true;
}

// What the rules let pass, but no engine could run safely. `nodes` are in the order of execution.
void check_runnable(const Graph& graph, std::span<const NodePtr> nodes) {
  if (nodes.empty()) invalid("the graph has no operations");
  std::vector<bool> is_written(graph.tensors.size());
  for (const NodePtr& node : nodes) {
    node->for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      const auto refuse = [&](const auto&... parts) {
        invalid_node(*node, field.name, ", ", describe(*tensor), ", ", parts...);
      };
      const int slot = graph.slot_of(*tensor);
      if (tensor->ragged_offsets && tensor->ragged_offsets->is_by_value())
        refuse("has ragged offsets that are passed by value");
      if (!field.is_output) {
        if (tensor->is_virtual && !is_written[slot]) refuse("is virtual, but no node produces it");
        return;
      }
      if (tensor->is_by_value()) refuse("is an output, so it cannot be passed by value");
      if (!has_distinct_elements(*tensor)) {
        refuse("is an output, so its strides must be positive and not overlap, but dims ",
               list_text(tensor->dims), " have strides ", list_text(tensor->strides));
      }
      is_written[slot] = true;
    });
  }
}

size_t required_alignment(const Tensor& tensor) {
  const size_t element = element_bytes(tensor.type);
  if (tensor.alignment <= kDefaultAlignment || tensor.is_by_value()) return element;
  if (tensor.alignment & (tensor.alignment - 1))
    invalid(describe(tensor), ": its alignment is ", tensor.alignment, ", not a power of two");
  return size_t(tensor.alignment);
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, const Engine& engine, const Target& target,
           const Knobs& knobs)
    : graph_(std::move(graph)), engine_(&engine) {
  const std::vector<NodePtr> nodes = validate(*graph_, Strictness::runnable);
  check_runnable(*graph_, nodes);
  steps_ = engine.plan({*graph_, nodes, target, knobs});
  lay_out_workspace();
}

void Plan::lay_out_workspace() {
  using enum Binding::Source;
  for (const TensorPtr& tensor : graph_->tensors) {
    if (tensor->is_virtual) {
      bindings_.push_back({.source = workspace, .offset = scratch_offset_});
      scratch_offset_ = grown(scratch_offset_, aligned_up(extent_bytes(*tensor)));
    } else if (tensor->value) {
      bindings_.push_back({.source = Binding::Source::graph});
    } else {
      bindings_.push_back({.source = tensor->is_by_value() ? caller_on_host : caller,
                           .alignment = required_alignment(*tensor)});
    }
  }
  size_t scratch = 0;
  for (const auto& step : steps_) scratch = std::max(scratch, step->workspace_size());
  const size_t used = grown(scratch_offset_, scratch);
  // The caller's pointer may have any alignment, so there is room to round it up.
  workspace_size_ = used == 0 ? 0 : used + kWorkspaceAlignment;
}

Plan Plan::best(const std::shared_ptr<const Graph>& graph, const Target& target,
                const Knobs& knobs) {
  const std::vector<Verdict> verdicts = ask_engines(graph, target);
  const std::vector<const Engine*> engines = willing_engines(verdicts);
  if (!engines.empty()) return {graph, *engines.front(), target, knobs};
  std::string reasons;
  for (const Verdict& verdict : verdicts)
    reasons += concat("\n  ", verdict.engine->name, ": ", verdict.reason);
  unsupported("no engine runs this graph:", reasons);
}

std::vector<KernelSource> Plan::sources() const {
  std::vector<KernelSource> all;
  for (const auto& step : steps_) {
    for (KernelSource& source : step->sources()) all.push_back(std::move(source));
  }
  return all;
}

void Plan::load(Device& device) {
  device_ = &device;
  if (device.target().platform == Platform::cpu) return;
  Gpu& gpu = static_cast<Gpu&>(device);
  const std::vector<Kernel> kernels = gpu.load(sources());
  std::span<const Kernel> rest = kernels;
  for (const auto& step : steps_) {
    const size_t count = step->sources().size();
    step->load(gpu, rest.first(count));
    rest = rest.subspan(count);
  }
}

void Plan::execute(std::span<void*> pointers, void* workspace, Stream stream) const {
  if (!workspace && workspace_size_ > 0) {
    fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "the plan needs a workspace of ", workspace_size_,
         " bytes, and was given none");
  }
  auto* const base = reinterpret_cast<std::byte*>(aligned_up(uintptr_t(workspace)));
  for (size_t slot = 0; slot < bindings_.size(); ++slot) {
    const Binding& binding = bindings_[slot];
    const Tensor& tensor = *graph_->tensors[slot];
    void*& pointer = pointers[slot];
    if (binding.source == Binding::Source::workspace) {
      pointer = base + binding.offset;
    } else if (binding.source == Binding::Source::graph) {
      if (pointer && tensor.is_runtime_pass_by_value)
        invalid(describe(tensor), " has a stored value, which a pointer cannot override");
      pointer = const_cast<Element*>(&*tensor.value);
    } else if (!pointer) {
      fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "the pointer of ", describe(tensor),
           " is missing or null");
    } else if (uintptr_t(pointer) & (binding.alignment - 1)) {
      invalid("the pointer of ", describe(tensor), " is ", pointer, ", and must be aligned to ",
              binding.alignment, " bytes");
    }
  }
  const Invocation invocation{pointers, base + scratch_offset_, stream};
  for (const auto& step : steps_) step->run(invocation);
}

void Plan::check_access(std::span<void* const> pointers, const void* workspace) const {
  const auto check = [&](const void* pointer, const auto& owner) {
    if (pointer && !device_->can_access(pointer))
      invalid("the pointer of ", owner(), " is not memory that ", device_->name(), " can access");
  };
  for (size_t slot = 0; slot < bindings_.size(); ++slot) {
    if (bindings_[slot].source == Binding::Source::caller)
      check(pointers[slot], [&] { return describe(*graph_->tensors[slot]); });
  }
  if (workspace_size_ > 0) check(workspace, [] { return "the workspace"; });
}

std::vector<Verdict> ask_engines(const std::shared_ptr<const Graph>& graph, const Target& target) {
  std::vector<Verdict> verdicts;
  for (const Engine& engine : all_engines()) {
    try {
      Plan(graph, engine, target, Knobs{});
      verdicts.push_back({&engine, HIPDNN_STATUS_SUCCESS});
    } catch (const Error& error) {
      verdicts.push_back({&engine, error.status(), error.what()});
    }
  }
  return verdicts;
}

std::vector<const Engine*> willing_engines(const std::vector<Verdict>& verdicts) {
  std::vector<const Engine*> engines;
  for (const Verdict& verdict : verdicts) {
    if (verdict.is_yes()) {
      engines.push_back(verdict.engine);
    } else if (verdict.status != HIPDNN_STATUS_NOT_SUPPORTED) {
      throw Error(verdict.status, verdict.reason);
    }
  }
  return engines;
}

}  // namespace hipdnn
