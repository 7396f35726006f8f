#include "planner/plan.hpp"

#include <algorithm>

#include "planner/bias_gradients.hpp"
#include "planner/early_starts.hpp"
#include "planner/small_vector.hpp"
#include "planner/workspace.hpp"
#include "support/hash.hpp"
#include "support/log.hpp"

namespace hipdnn {
namespace {

size_t required_alignment(const Tensor& tensor) {
  const size_t element = element_bytes(tensor.type);
  if (tensor.alignment <= kDefaultAlignment || tensor.is_by_value()) return element;
  if (tensor.alignment & (tensor.alignment - 1))
    invalid(describe(tensor), ": its alignment is ", tensor.alignment, ", not a power of two");
  return size_t(tensor.alignment);
}

std::byte* workspace_base(const Execution& execution) {
  return reinterpret_cast<std::byte*>(aligned_up(uintptr_t(execution.workspace)));
}

// It covers every header that the kernel includes, so a kernel of another version never matches.
uint64_t source_hash(const KernelSource& source) {
  return fnv1a(source.name + '\n' + self_contained(source));
}

// Null unless there is one that the driver takes.
Kernel saved_kernel(Gpu& gpu, const KernelSource& source, const SavedKernels& saved) {
  if (saved.empty()) return {};
  const auto found = saved.find(source_hash(source));
  if (found == saved.end()) return {};
  try {
    return gpu.adopt(source.name, found->second);
  } catch (const Error& error) {
    log(HIPDNN_SEV_WARN, "a saved plan's kernel is compiled again: ", error.what());
    return {};
  }
}

std::vector<Kernel> load_kernels(Gpu& gpu, std::span<const KernelSource> sources,
                                 const SavedKernels& saved, bool is_lazy) {
  std::vector<Kernel> kernels;
  std::vector<KernelSource> missing;
  for (const KernelSource& source : sources) {
    Kernel& kernel = kernels.emplace_back(saved_kernel(gpu, source, saved));
    if (kernel.function) continue;
    if (is_lazy && source.is_spare) {
      kernel.source = &source;
    } else {
      missing.push_back(source);
    }
  }
  const std::vector<Kernel> compiled = gpu.load(missing);
  auto next = compiled.begin();
  for (Kernel& kernel : kernels) {
    if (!kernel.function && !kernel.source) kernel = *next++;
  }
  return kernels;
}

}  // namespace

Plan::Plan(std::shared_ptr<const Graph> graph, Rewritten rewritten, const Engine& engine,
           const Knobs& knobs, Steps steps)
    : graph_(std::move(graph)),
      rewritten_(std::move(rewritten)),
      engine_(&engine),
      knobs_(knobs),
      steps_(std::move(steps)) {
  using Source = Binding::Source;
  if (knobs.fuse) {
    fuse_bias_gradients(rewritten_, steps_);
    allow_early_starts(rewritten_, steps_);
  }
  WorkspaceLayout layout = lay_out_workspace(rewritten_, steps_);
  for (const TensorPtr& tensor : rewritten_.graph->tensors) {
    if (const int slot = int(bindings_.size()); rewritten_.alias_of(slot).base != slot) {
      bindings_.push_back({.source = Source::alias});
    } else if (tensor->is_virtual) {
      if (tensor->ragged_offsets) virtual_ragged_slots_.push_back(int(bindings_.size()));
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

Choices Plan::choices() const {
  Choices widest;
  for (const PlannedStep& planned : steps_) {
    for (const auto member : {&Choices::tiles, &Choices::most_splits, &Choices::automatic_splits})
      widest.*member = std::max(widest.*member, planned.step->choices.*member);
  }
  return widest;
}

std::vector<KernelSource> Plan::sources() const {
  std::vector<KernelSource> all;
  for (const PlannedStep& planned : steps_)
    std::ranges::move(planned.step->sources(), std::back_inserter(all));
  return all;
}

void Plan::load(Device& device, const SavedKernels& saved) {
  const std::lock_guard lock(loading_);
  if (device_) return;
  if (device.target().platform == Platform::cpu) {
    misalignment_ = misalignment_rules(rewritten_, steps_);
  } else {
    std::vector<KernelSource> all;
    std::vector<size_t> starts{0};
    for (const PlannedStep& planned : steps_) {
      std::ranges::move(planned.step->sources(), std::back_inserter(all));
      starts.push_back(all.size());
    }
    Gpu& gpu = static_cast<Gpu&>(device);
    kernels_ = load_kernels(gpu, all, saved, knobs_.lazy);
    if (knobs_.lazy) lazy_sources_ = std::move(all);
    for (size_t i = 0; i < steps_.size(); ++i)
      steps_[i].step->load(gpu, std::span(kernels_).subspan(starts[i], starts[i + 1] - starts[i]));
  }
  std::vector<const Group*> schedule;
  for (const PlannedStep& planned : steps_) schedule.push_back(&planned.group);
  overlaps_.emplace(*graph_, workspace_size_, Schedule{&rewritten_, std::move(schedule)});
  device_ = &device;
}

SavedKernels Plan::saved_kernels() const {
  SavedKernels saved;
  const std::vector<KernelSource> all = sources();
  for (size_t i = 0; i < all.size(); ++i) {
    if (kernels_[i].function) saved.emplace(source_hash(all[i]), kernels_[i].binary);
  }
  return saved;
}

void Plan::execute(const Execution& execution) const {
  if (bindings_.size() == execution.pointers.size()) return bind_and_run(execution);
  SmallVector<void*, 128> pointers;
  pointers->assign(execution.pointers.begin(), execution.pointers.end());
  pointers->resize(bindings_.size());
  bind_and_run(
      {execution.handle, *pointers, execution.sizes, execution.workspace, execution.stream});
}

void Plan::bind_and_run(const Execution& execution) const {
  std::vector<int> misaligned;  // the slots to copy
  for (size_t slot = 0; slot < bindings_.size(); ++slot) {
    const Binding& binding = bindings_[slot];
    if (binding.source == Binding::Source::alias) continue;
    const Tensor& tensor = *rewritten_.graph->tensors[slot];
    void*& pointer = execution.pointers[slot];
    if (binding.source == Binding::Source::workspace) {
      pointer = workspace_base(execution) + binding.offset;
    } else if (binding.source == Binding::Source::graph) {
      if (pointer && tensor.is_runtime_pass_by_value)
        invalid(describe(tensor), " has a stored value, which a pointer cannot override");
      pointer = const_cast<Element*>(&*tensor.value);
    } else if (!pointer) {
      fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "the pointer of ", describe(tensor),
           " is missing or null");
    } else if (uintptr_t(pointer) & (binding.alignment - 1)) {
      if (misalignment_.empty() || misalignment_[slot] == Misaligned::refused)
        invalid("the pointer of ", describe(tensor), " is ", pointer, ", and must be aligned to ",
                binding.alignment, " bytes");
      if (misalignment_[slot] == Misaligned::copied) misaligned.push_back(int(slot));
    }
  }
  std::vector<int> copied = overlaps_->check(execution);
  copied.insert(copied.end(), misaligned.begin(), misaligned.end());
  copied.empty() ? run_steps(execution) : run_on_copies(execution, copied);
}

void Plan::run_steps(const Execution& execution) const {
  std::span<const int64_t> sizes = execution.sizes;
  SmallVector<int64_t, 64> completed;
  if (!virtual_ragged_slots_.empty() || !rewritten_.aliases.empty()) {
    completed->assign(sizes.begin(), sizes.end());
    completed->resize(bindings_.size(), kUnknownSize);
    for (const int slot : virtual_ragged_slots_)
      (*completed)[slot] = extent_bytes(*graph_->tensors[slot]);
    sizes = *completed;
  }
  for (size_t slot = 0; slot < rewritten_.aliases.size(); ++slot) {
    if (bindings_[slot].source != Binding::Source::alias) continue;
    const auto [base, offset] = rewritten_.aliases[slot];
    execution.pointers[slot] = static_cast<std::byte*>(execution.pointers[base]) + offset;
    (*completed)[slot] = kUnknownSize;
  }
  std::byte* const base = workspace_base(execution);
  for (size_t i = 0; i < steps_.size(); ++i)
    steps_[i].step->run({execution.pointers, base + scratch_offsets_[i], execution.stream, sizes});
}

// For an input that is misaligned, or that an in-place output would overwrite while it is still
// needed. The workspace has no room for copies, so this allocates them, and waits for the device.
void Plan::run_on_copies(const Execution& execution, std::span<const int> slots) const {
  const auto release = [this](void* copy) {
    try {
      device_->release(copy);
    } catch (const Error& error) {
      log(HIPDNN_SEV_WARN, "the copy of an input is not freed: ", error.what());
    }
  };
  std::vector<std::unique_ptr<void, decltype(release)>> copies;
  copies.reserve(slots.size());
  for (const int slot : slots) {
    // No stride of either kind is negative.
    const size_t bytes = extent_bytes(*graph_->tensors[slot]);
    void* const copy = copies.emplace_back(device_->allocate(bytes), release).get();
    device_->copy(copy, execution.pointers[slot], bytes, execution.stream);
    execution.pointers[slot] = copy;
  }
  run_steps(execution);
  device_->synchronize();
}

void Plan::check_access(std::span<void* const> pointers, const void* workspace) const {
  const auto check = [&](const void* pointer, const auto& owner) {
    if (pointer && !device_->can_access(pointer))
      invalid("the pointer of ", owner(), " is not memory that ", device_->name(), " can access");
  };
  for (size_t slot = 0; slot < graph_->tensors.size(); ++slot) {
    if (bindings_[slot].source == Binding::Source::caller)
      check(pointers[slot], [&] { return describe(*graph_->tensors[slot]); });
  }
  if (workspace_size_ > 0) check(workspace, [] { return "the workspace"; });
}

}  // namespace hipdnn
