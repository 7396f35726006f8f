#include "engines/plan.hpp"

#include <algorithm>

#include "engines/workspace.hpp"

namespace hipdnn {
namespace {

size_t required_alignment(const Tensor& tensor) {
  const size_t element = element_bytes(tensor.type);
  if (tensor.alignment <= kDefaultAlignment || tensor.is_by_value()) return element;
  if (tensor.alignment & (tensor.alignment - 1))
    invalid(describe(tensor), ": its alignment is ", tensor.alignment, ", not a power of two");
  return size_t(tensor.alignment);
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, const Engine& engine, Steps steps)
    : graph_(std::move(graph)), engine_(&engine), steps_(std::move(steps)) {
  using Source = Binding::Source;
  WorkspaceLayout layout = lay_out_workspace(*graph_, steps_);
  for (const TensorPtr& tensor : graph_->tensors) {
    if (tensor->is_virtual) {
      bindings_.push_back(
          {.source = Source::workspace, .offset = layout.tensors[bindings_.size()]});
    } else if (tensor->value) {
      bindings_.push_back({.source = Source::graph});
    } else {
      bindings_.push_back(
          {.source = tensor->is_by_value() ? Source::caller_on_host : Source::caller,
           .alignment = required_alignment(*tensor)});
    }
  }
  scratch_offsets_ = std::move(layout.scratch);
  // The caller's pointer may have any alignment, so there is room to round it up.
  workspace_size_ = layout.bytes == 0 ? 0 : layout.bytes + kWorkspaceAlignment;
}

std::vector<KernelSource> Plan::sources() const {
  std::vector<KernelSource> all;
  for (const PlannedStep& planned : steps_)
    std::ranges::move(planned.step->sources(), std::back_inserter(all));
  return all;
}

void Plan::load(Device& device) {
  const std::lock_guard lock(loading_);
  if (device_) return;
  if (device.target().platform != Platform::cpu) {
    std::vector<KernelSource> all;
    std::vector<size_t> starts{0};
    for (const PlannedStep& planned : steps_) {
      std::ranges::move(planned.step->sources(), std::back_inserter(all));
      starts.push_back(all.size());
    }
    Gpu& gpu = static_cast<Gpu&>(device);
    const std::vector<Kernel> kernels = gpu.load(all);
    for (size_t i = 0; i < steps_.size(); ++i)
      steps_[i].step->load(gpu, std::span(kernels).subspan(starts[i], starts[i + 1] - starts[i]));
  }
  device_ = &device;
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
  for (size_t i = 0; i < steps_.size(); ++i)
    steps_[i].step->run({pointers, base + scratch_offsets_[i], stream});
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

}  // namespace hipdnn
