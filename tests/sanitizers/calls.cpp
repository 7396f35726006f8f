#include "calls.hpp"

#include <fuzzer/FuzzedDataProvider.h>

#include <cstring>
#include <deque>
#include <map>

#include "descriptors/descriptor.hpp"
#include "exercise.hpp"
#include "graph/codec.hpp"
#include "graph/enumerator_names.hpp"
#include "support/hash.hpp"

namespace client {
namespace {

using namespace hipdnn::table;

using Name = hipdnnBackendAttributeName_t;
using Type = hipdnnBackendAttributeType_t;
using Pointer = hipdnnBackendDescriptor_t;

constexpr int64_t kMostElements = 40;
constexpr size_t kMostDescriptors = 64;

struct Attribute {
  Name name;
  Type type;
};

size_t element_bytes(Type type) {
  switch (type) {
    case HIPDNN_TYPE_BOOLEAN:
    case HIPDNN_TYPE_CHAR:
      return 1;
    case HIPDNN_TYPE_HANDLE:
    case HIPDNN_TYPE_INT64:
    case HIPDNN_TYPE_DOUBLE:
    case HIPDNN_TYPE_VOID_PTR:
    case HIPDNN_TYPE_BACKEND_DESCRIPTOR:
      return 8;
    case HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT:
      return sizeof(hipdnnBackendFlatbufferData_t);
    default:
      return 4;
  }
}

// Finds what a descriptor takes while it is open, or gives once finalized, by calls that all fail.
const std::vector<Attribute>& attributes_of(Pointer descriptor) {
  static std::map<std::pair<int, bool>, std::vector<Attribute>> known;
  const bool is_read = descriptor->object->is_finalized();
  const auto [entry, is_new] = known.try_emplace({descriptor->object->type(), is_read});
  if (!is_new) return entry->second;
  for (const Enumerator& name : kBackendAttributeNameNames) {
    for (const Enumerator& type : kBackendAttributeTypeNames) {
      const Attribute tried{Name(name.value), Type(type.value)};
      int64_t unused[2];
      const hipdnnStatus_t status =
          is_read
              ? hipdnnBackendGetAttribute(descriptor, tried.name, tried.type, -1, unused, unused)
              : hipdnnBackendSetAttribute(descriptor, tried.name, tried.type, -1, unused);
      if (status == HIPDNN_STATUS_NOT_SUPPORTED) break;
      if (last_error().find(" has type ") == std::string::npos) entry->second.push_back(tried);
    }
  }
  return entry->second;
}

// What the example plugin runs, which the test puts in HIPDNN_PLUGIN_DIR.
constexpr char kCumsum[] = R"({
  "name": "", "io_data_type": "float", "intermediate_data_type": "float",
  "compute_data_type": "float",
  "tensors": [
    {"uid": 0, "name": "", "data_type": "float", "dims": [2, 3], "strides": [3, 1],
     "virtual": false},
    {"uid": 1, "name": "", "data_type": "float", "dims": [2, 3], "strides": [3, 1],
     "virtual": false}],
  "nodes": [
    {"type": "CustomOpAttributes", "name": "", "compute_data_type": "float", "data": [],
     "custom_op_id": "example.cumsum", "input_tensor_uids": [0], "output_tensor_uids": [1]}]})";

// That, and each node of a stored graph on its own, with and without shape overrides.
const std::vector<std::string>& small_graphs() {
  static const std::vector<std::string> graphs = [] {
    std::vector<std::string> all{binary_of(from_json(kCumsum))};
    const hipdnn::Graph whole = graph_in(contents_of(GOLDEN_FOLDER "/operations.bin"));
    for (const hipdnn::NodePtr& node : whole.nodes) {
      for (const bool takes_overrides : {false, true}) {
        const auto bytes =
            to_binary(hipdnn::Graph({.is_override_shape_enabled = takes_overrides}, {node}));
        all.emplace_back(bytes.begin(), bytes.end());
      }
    }
    return all;
  }();
  return graphs;
}

// Memory of just that size, so that AddressSanitizer sees any access past it.
class Buffer {
 public:
  explicit Buffer(size_t bytes) : memory_(std::calloc(bytes, 1), std::free) {}

  template <class T = char>
  T* as() const {
    return static_cast<T*>(memory_.get());
  }

 private:
  std::shared_ptr<void> memory_;
};

void take_log(hipdnnUserLogCallbackHandle_t, hipdnnSeverity_t, const char* message) {
  require(std::string(message).size() < 1 << 20, "a line of the log ends");
}

class Program {
 public:
  explicit Program(std::string_view script) : script_(bytes_of(script), script.size()) {}

  // Leaves the process as it found it, so that a finding repeats from its input alone.
  ~Program() {
    pool_.clear();
    handle_.reset();
    if (!has_configured_) return;
    hipdnnSetUserLogCallback_ext(take_log, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_SYNC, this);
    hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_OFF);
    hipdnnSetPluginUnloadMode_ext(HIPDNN_PLUGIN_UNLOAD_LAZY);
    for (const auto set : {hipdnnSetEnginePluginPaths_ext, hipdnnSetHeuristicPluginPaths_ext}) {
      set(0, nullptr, HIPDNN_PLUGIN_LOADING_ABSOLUTE);
      set(0, nullptr, HIPDNN_PLUGIN_LOADING_ADDITIVE);
    }
  }

  void run() {
    constexpr void (Program::* kSteps[])() = {
        &Program::create_any, &Program::destroy,    &Program::finalize_any, &Program::set_any,
        &Program::set_any,    &Program::set_any,    &Program::get_any,      &Program::get_any,
        &Program::reopen,     &Program::load_graph, &Program::advance,      &Program::advance,
        &Program::execute,    &Program::save,       &Program::ask_handle,   &Program::configure};
    while (script_.remaining_bytes() > 0 && pool_.size() < kMostDescriptors) {
      try {
        (this->*script_.PickValueInArray(kSteps))();
      } catch (const Refusal&) {
      }
    }
  }

 private:
  // Arguments

  int64_t up_to(int64_t most) { return script_.ConsumeIntegralInRange<int64_t>(0, most); }
  bool rarely() { return up_to(15) == 15; }

  int64_t number() {
    if (rarely()) return script_.ConsumeIntegral<int64_t>();
    return rarely() ? int64_t(uint64_t{1} << up_to(63)) : rarely() ? -up_to(2) : up_to(8);
  }

  template <class T>
  T* or_null(T* pointer) {
    return rarely() ? nullptr : pointer;
  }

  const Handle& own_handle() {
    if (!handle_) handle_ = cpu_handle();
    return handle_;
  }
  hipdnnHandle_t handle() { return or_null(own_handle().get()); }

  // Most often a recent one.
  const Descriptor& pick() {
    if (pool_.empty()) throw Refusal{};
    const int64_t last = std::ssize(pool_) - 1;
    return pool_[last - up_to(up_to(1) ? last : std::min<int64_t>(last, 1))];
  }
  Pointer descriptor() { return or_null(pick().get()); }
  const Descriptor& keep(Descriptor made) { return pool_.emplace_back(std::move(made)); }

  Attribute attribute_of(Pointer owner) {
    if (owner && !attributes_of(owner).empty() && !rarely())
      return attributes_of(owner)[up_to(std::ssize(attributes_of(owner)) - 1)];
    return {Name(rarely() ? number() : script_.PickValueInArray(kBackendAttributeNameNames).value),
            Type(rarely() ? number() : script_.PickValueInArray(kBackendAttributeTypeNames).value)};
  }

  int64_t count() { return up_to(1) == 0 ? 1 : rarely() ? up_to(kMostElements) : up_to(6) - 1; }

  void write_element(Type type, char* element) {
    const auto write = [&](auto value) { std::memcpy(element, &value, element_bytes(type)); };
    switch (type) {
      case HIPDNN_TYPE_HANDLE:
        return write(handle());
      case HIPDNN_TYPE_BACKEND_DESCRIPTOR:
        return write(descriptor());
      case HIPDNN_TYPE_VOID_PTR:  // any other pointer would be a promise of memory
        return write(nullptr);
      case HIPDNN_TYPE_CHAR:
      case HIPDNN_TYPE_FLOAT:
      case HIPDNN_TYPE_DOUBLE:
        return void(script_.ConsumeData(element, element_bytes(type)));
      case HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT: {
        const size_t size = up_to(80);
        script_.ConsumeData(lent_.emplace_back(size).as(), size);
        return write(hipdnnBackendFlatbufferData_t{or_null(lent_.back().as()), size});
      }
      default:
        return write(type == HIPDNN_TYPE_POINTWISE_MODE ? up_to(600) : number());
    }
  }

  // Steps

  void create_any() {
    const int type =
        rarely() ? number() : script_.PickValueInArray(kBackendDescriptorTypeNames).value;
    Pointer made;
    call(hipdnnBackendCreateDescriptor, hipdnnBackendDescriptorType_t(type), or_null(&made));
    keep(Descriptor(made));
  }

  void destroy() {
    if (rarely()) call(hipdnnBackendDestroyDescriptor, nullptr);
    if (!pool_.empty()) pool_.erase(pool_.begin() + up_to(std::ssize(pool_) - 1));
  }

  void finalize_any() { call(hipdnnBackendFinalize, descriptor()); }

  void set_any() {
    const Pointer owner = descriptor();
    const auto [name, type] = attribute_of(owner);
    if (type == HIPDNN_TYPE_CHAR && up_to(1)) {
      const std::string_view word =
          script_.PickValueInArray({"fuse", "deterministic", "tile", "splits",
                                    "global.workspace_size_limit", "hipdnn.sdpa"});
      return call(hipdnnBackendSetAttribute, owner, name, type, word.size(), word.data());
    }
    const int64_t elements = count();
    const Buffer array(std::max<int64_t>(elements, 0) * element_bytes(type));
    for (int64_t i = 0; i < elements; ++i)
      write_element(type, array.as() + i * element_bytes(type));
    call(hipdnnBackendSetAttribute, owner, name, type, elements, or_null(array.as()));
  }

  void get_any() {
    const Pointer owner = descriptor();
    const auto [name, type] = attribute_of(owner);
    const int64_t room = count(), slots = std::max<int64_t>(room, 0);
    const Buffer array(slots * element_bytes(type));
    const bool holds_descriptors = type == HIPDNN_TYPE_BACKEND_DESCRIPTOR;
    const bool lends_them = holds_descriptors && name == HIPDNN_ATTR_ENGINEHEUR_RESULTS;
    for (int64_t i = 0; lends_them && i < room; ++i) array.as<Pointer>()[i] = descriptor();
    int64_t found;
    call(hipdnnBackendGetAttribute, owner, name, type, room, or_null(&found), or_null(array.as()));
    for (int64_t i = 0; holds_descriptors && !lends_them && i < room; ++i) {
      if (array.as<Pointer>()[i]) keep(Descriptor(array.as<Pointer>()[i]));
    }
  }

  // An open copy of a finalized descriptor, so that one more call makes it nearly right.
  void reopen() {
    const Pointer model = pick().get();
    if (!model->object->is_finalized()) return;
    const Pointer copy = keep(create(model->object->type())).get();
    for (const Attribute& attribute : attributes_of(model)) {
      const Buffer array(kMostElements * element_bytes(attribute.type));
      for (const int64_t room : {kMostElements, int64_t{1}}) {  // some are read only one at a time
        int64_t found = 0;
        if (!succeeded(hipdnnBackendGetAttribute(model, attribute.name, attribute.type, room,
                                                 &found, array.as())))
          continue;
        found = std::min(found, room);
        succeeded(
            hipdnnBackendSetAttribute(copy, attribute.name, attribute.type, found, array.as()));
        for (int64_t i = 0; attribute.type == HIPDNN_TYPE_BACKEND_DESCRIPTOR && i < found; ++i)
          call(hipdnnBackendDestroyDescriptor, array.as<Pointer>()[i]);
        break;
      }
    }
  }

  void load_graph() { keep(from_binary(small_graphs()[up_to(std::ssize(small_graphs()) - 1)])); }

  // Does to a descriptor what a correct program would do next.
  void advance() {
    const Descriptor& from = pick();
    switch (from->object->type()) {
      case HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        if (!from->object->is_finalized()) finalize_on(own_handle(), from);
        return void(keep(best_config(keep(heuristic_for(from)))));
      case HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        return void(keep(best_config(from)));
      case HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR:
        return void(keep(plan_for(from)));
      case HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        return execute_well(from);
      default:
        Descriptor graph = create(HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
        set(graph, HIPDNN_ATTR_OPERATIONGRAPH_OPS, from);
        keep(std::move(graph));
    }
  }

  // No pack in the pool has any memory, so nothing runs.
  void execute() { call(hipdnnBackendExecute, handle(), descriptor(), descriptor()); }

  void set_numbers(const Descriptor& pack, Name name, std::vector<int64_t> numbers) {
    if (rarely() && !numbers.empty()) numbers.pop_back();
    if (numbers.empty()) return;
    call(hipdnnBackendSetAttribute, pack.get(), name, HIPDNN_TYPE_INT64, numbers.size(),
         numbers.data());
  }

  // Each size of the graph may shrink, wherever it occurs, so every tensor stays in its memory.
  void override_shapes(const Descriptor& pack, const hipdnn::Graph& graph) {
    std::map<int64_t, int64_t> sizes;
    std::vector<int64_t> uids, ranks, dims, strides;
    for (const hipdnn::TensorPtr& tensor : graph.tensors) {
      if (tensor->is_virtual || tensor->is_by_value() || rarely()) continue;
      uids.push_back(tensor->uid);
      ranks.push_back(tensor->rank());
      for (const int64_t size : tensor->dims) {
        if (!sizes.contains(size)) sizes[size] = size - up_to(2);
        dims.push_back(sizes[size]);
      }
      for (const int64_t stride : tensor->strides) strides.push_back(rarely() ? 0 : stride);
    }
    set_numbers(pack, HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, uids);
    set_numbers(pack, HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_LENGTHS_EXT, ranks);
    set_numbers(pack, HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_SHAPES_EXT, dims);
    set_numbers(pack, HIPDNN_ATTR_VARIANT_PACK_OVERRIDE_STRIDES_EXT, strides);
  }

  // With real memory, though some of it may be missing from the pack.
  void execute_well(const Descriptor& plan) {
    const hipdnn::Graph graph = graph_of(plan);
    if (!is_small(graph)) return;
    const Tensors tensors(graph);
    const Buffer workspace(workspace_size(plan));
    std::vector<int64_t> uids;
    std::vector<void*> pointers;
    for (const hipdnn::TensorPtr& tensor : graph.tensors) {
      uids.push_back(tensor->uid);
      pointers.push_back(or_null(tensors.pointers()[pointers.size()]));
    }
    const Descriptor pack = create(HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
    set_numbers(pack, HIPDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
    call(hipdnnBackendSetAttribute, pack.get(), HIPDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
         HIPDNN_TYPE_VOID_PTR, pointers.size(), pointers.data());
    set(pack, HIPDNN_ATTR_VARIANT_PACK_WORKSPACE, HIPDNN_TYPE_VOID_PTR, or_null(workspace.as()));
    if (up_to(1)) override_shapes(pack, graph);
    if (up_to(1)) {
      std::vector<int64_t> sizes;
      for (const auto& bytes : tensors.contents())
        sizes.push_back(rarely() ? number() : int64_t(bytes.size()));
      call(hipdnnBackendSetBufferSizes_ext, pack.get(), sizes.size() - rarely(),
           or_null(sizes.data()));
    }
    finalize(pack);
    call(hipdnnBackendExecute, handle(), plan.get(), pack.get());
  }

  // The two-call convention, sometimes with too little room.
  template <class Byte>
  std::string sized(auto write, auto... owners) {
    size_t size = 0;
    call(write, owners..., 0, or_null(&size), nullptr);
    const size_t room = rarely() ? up_to(size) : size;
    const Buffer buffer(room);
    call(write, owners..., room, or_null(&size), buffer.as<Byte>());
    return {buffer.as(), room};
  }

  std::string any_saved() {
    switch (up_to(7)) {
      case 0:
        return sized<uint8_t>(hipdnnBackendGetSerializedBinaryGraph_ext, descriptor());
      case 1:
        return sized<char>(hipdnnBackendGetSerializedJsonGraph_ext, descriptor());
      case 2:
        return sized<uint8_t>(hipdnnBackendGetSerializedExecutionPlan_ext, descriptor());
      case 3:
        return sized<uint8_t>(hipdnnBackendGetSerializedBinaryGraphAndPlan_ext, descriptor(),
                              descriptor());
      case 4:
        return sized<char>(hipdnnBackendExplainGraph_ext, handle(), descriptor());
      case 5:
        return sized<char>(hipdnnBackendGetKernelSources_ext, descriptor(),
                           or_null(script_.PickValueInArray({"sm_90", "gfx90a", "sm_", ""})));
      case 6:
        return sized<char>(hipdnnBackendGetDraft_ext, descriptor());
      default:
        call(hipdnnBackendValidateGraph_ext, descriptor());
        return {};
    }
  }

  // Gives what one function wrote to any of the readers.
  void save() {
    const std::string saved = any_saved();
    const uint8_t* const bytes = or_null(bytes_of(saved));
    const auto load = [&](auto read, auto... before) {
      Pointer made;
      call(read, before..., or_null(&made), bytes, saved.size());
      keep(Descriptor(made));
    };
    switch (int flags; up_to(8)) {
      case 0:
        return load(hipdnnBackendCreateAndDeserializeGraph_ext);
      case 1:
        return load(hipdnnBackendCreateAndDeserializeExecutionPlan_ext, handle());
      case 2:
        return load(hipdnnBackendCreateAndRebuildExecutionPlan_ext, handle());
      case 3:
        return call(hipdnnBackendGetSerializedBinaryContents_ext, bytes, saved.size(),
                    or_null(&flags));
      case 4:
        return load(hipdnnBackendCreateAndTrustExecutionPlan_ext, handle());
      case 5:
        return void(sized<char>(hipdnnBackendDescribeSavedPlan_ext, bytes, saved.size()));
      case 6: {
        const size_t count = up_to(2);
        const Buffer order(count * sizeof(int64_t));
        return call(hipdnnBackendSortDraft_ext, or_null(saved.c_str()), count,
                    or_null(order.as<int64_t>()));
      }
      case 7:
        return void(keep(from_draft(saved)));
      default:
        keep(from_json(saved));
    }
  }

  void ask_info(auto function) {
    size_t sizes[4];
    std::vector<Buffer> texts;
    for (size_t& size : sizes) texts.emplace_back(size = 64 - (rarely() ? up_to(64) : 0));
    const auto text = [&](int i) { return or_null(texts[i].as()); };
    int64_t id;
    call(function, handle(), number(), or_null(&id), text(0), or_null(sizes), text(1),
         or_null(sizes + 1), text(2), or_null(sizes + 2), text(3), or_null(sizes + 3));
  }

  void ask_handle() {
    size_t size = up_to(kMostElements), one = 1;
    const Buffer buffer(size);
    char* text = or_null(buffer.as());
    const char* given;
    hipStream_t stream = nullptr;
    switch (up_to(14)) {
      case 0:
        return ask_info(hipdnnGetEngineInfo_ext);
      case 1:
        return ask_info(hipdnnGetHeuristicPolicyInfo_ext);
      case 2:
        call(hipdnnGetEngineCount_ext, handle(), or_null(&size));
        return call(hipdnnGetHeuristicPolicyCount_ext, handle(), or_null(&size));
      case 3:
        return call(hipdnnGetLoadedEnginePluginPaths_ext, handle(), or_null(&one), or_null(&text),
                    or_null(&size));
      case 4:
        call(hipdnnGetStream, handle(), or_null(&stream));
        return call(hipdnnSetStream, handle(), stream);
      case 5:
        call(hipdnnGetDevice_ext, handle(), or_null(&given));
        return call(hipdnnGetVersion_ext, or_null(&given));
      case 6:
        hipdnnPeekLastErrorString_ext(text, size);
        return require(hipdnnGetErrorString(hipdnnStatus_t(number())), "a status has a name");
      case 7:
        return hipdnnGetLastErrorString(text, size);
      case 8: {
        hipdnnHandle_t other;
        call(hipdnnCreateOnDevice_ext, or_null(&other),
             or_null(script_.PickValueInArray({"cpu", "cpu:0", "cuda:", "hip:-1", ""})));
        call(hipdnnDestroy, other);
        return call(hipdnnDestroy, nullptr);
      }
      case 9: {
        const char* const key = or_null(script_.PickValueInArray({"../key", ""}));
        call(hipdnnStoreTuning_ext, handle(), key, or_null("a record"));
        return void(sized<char>(hipdnnFindTuning_ext, handle(), key));
      }
      case 10: {
        void* memory;
        call(hipdnnAllocate_ext, handle(), size, or_null(&memory));
        succeeded(hipdnnCopy_ext(handle(), or_null(memory), text, size));
        call(hipdnnFree_ext, own_handle().get(), memory);
        return call(hipdnnSynchronize_ext, handle());
      }
      case 11: {
        int64_t id = number();
        succeeded(hipdnnGetEngineIdByName_ext(
            handle(), or_null(script_.PickValueInArray({"CPU_ENGINE", "CUMSUM_ENGINE", "%s", ""})),
            or_null(&id)));
        return call(hipdnnGetEngineNameById_ext, handle(), id, text, or_null(&size));
      }
      case 12: {
        std::vector<int64_t> ids(up_to(3));
        for (int64_t& id : ids) id = up_to(1) ? hipdnn::id_of("CPU_ENGINE") : number();
        hipdnnAutotuneCacheWriteOutcome_ext_t outcome;
        return call(hipdnnBackendWriteEngineRankingResults_ext, handle(), descriptor(),
                    or_null(ids.data()), ids.size(), or_null(&outcome));
      }
      case 13: {
        hipdnnEvent_ext_t event;
        float milliseconds;
        call(hipdnnRecordEvent_ext, handle(), stream, or_null(&event));
        succeeded(hipdnnGetElapsedTime_ext(or_null(event), or_null(event), or_null(&milliseconds)));
        call(hipdnnDestroyEvent_ext, event);
        return call(hipdnnDestroyEvent_ext, nullptr);
      }
      default:  // Only a plan may outlive the handle of its graph.
        std::erase_if(pool_, [](const Descriptor& each) {
          return each->object->type() != HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR ||
                 !each->object->is_finalized();
        });
        handle_.reset();
    }
  }

  void configure() {
    has_configured_ = true;
    const char* const paths[] = {or_null(GOLDEN_FOLDER), GOLDEN_FOLDER "/absent",
                                 GOLDEN_FOLDER "/softcap.bin", ""};
    hipdnnSeverity_t level = hipdnnSeverity_t(number());
    switch (up_to(5)) {
      case 0:
        call(hipdnnBackendSetGlobalLogLevel_ext, level);
        return call(hipdnnBackendGetGlobalLogLevel_ext, or_null(&level));
      case 1:
        return call(hipdnnSetUserLogCallback_ext, or_null(take_log), level,
                    hipdnnLogCallbackMode_t(number()), or_null(this));
      case 2:
        return hipdnnLoggingCallback_ext(level, or_null("%s%n"));
      case 3:
        return call(hipdnnSetPluginUnloadMode_ext, hipdnnPluginUnloadingMode_ext_t(number()));
      default:
        call(up_to(1) ? hipdnnSetEnginePluginPaths_ext : hipdnnSetHeuristicPluginPaths_ext,
             up_to(std::size(paths)), or_null(paths), hipdnnPluginLoadingMode_ext_t(number()));
    }
  }

  FuzzedDataProvider script_;
  Handle handle_;
  std::deque<Descriptor> pool_;
  std::vector<Buffer> lent_;
  bool has_configured_ = false;
};

}  // namespace

void make_calls(std::string_view script) { Program(script).run(); }

}  // namespace client
