// Each pointwise node in turn joins the groups that produce its inputs, as many as fit one kernel.
//
// Groups are kept in an order of execution, so no cycle can form. A group that no other reads from
// can always move to the end. One that others read from must stay where it is, and takes a node
// only if it already comes after all the other producers of that node's inputs.
#include "planner/grouping.hpp"

#include <algorithm>

#include "engines/family.hpp"
#include "graph/operations.hpp"

namespace hipdnn {

bool is_pointwise(const Node& node) { return node.schema->kind == OperationKind::pointwise; }

namespace {

constexpr int kNone = -1;

void add_once(std::vector<int>& list, int item) {
  if (std::ranges::find(list, item) == list.end()) list.push_back(item);
}

class Grouping {
 public:
  Grouping(const Graph& graph, std::span<const NodePtr> nodes, std::span<const Family> families)
      : graph_(graph),
        nodes_(nodes),
        links_(nodes.size()),
        places_(nodes.size()),
        producers_(graph.tensors.size(), kNone),
        read_counts_(graph.tensors.size()) {
    for (int index = 0; index < std::ssize(nodes); ++index) link(index, families);
  }

  // Puts node `index` into a group. All earlier nodes have one.
  void add(int index, bool fuse) {
    std::vector<int> sources;  // the places of the groups that it reads from, latest first
    for (const int slot : links_[index].inputs) {
      if (producers_[slot] != kNone) sources.push_back(place_of(slot));
    }
    std::ranges::sort(sources, std::greater());
    sources.erase(std::unique(sources.begin(), sources.end()), sources.end());

    std::vector<int> members{index};
    int place = index;
    for (const int source : sources) {
      Place& from = places_[source];
      std::vector<int> joined;
      if (fuse && may_join(index, source) && (!from.is_read || source == sources.front()))
        std::ranges::merge(members, from.members, std::back_inserter(joined));
      if (joined.empty() || !fits_one_kernel(joined)) {
        from.is_read = true;
        continue;
      }
      if (from.is_read) place = source;
      members = std::move(joined);
      from.members.clear();
    }
    for (const int member : members) links_[member].place = place;
    places_[place].members = std::move(members);
  }

  std::vector<Group> groups() const {
    std::vector<Group> groups;
    for (const Place& place : places_) {
      if (place.members.empty()) continue;
      // A node that is not pointwise reads nothing from its own group, so it can go first.
      std::vector<int> members = place.members;
      std::stable_partition(members.begin(), members.end(),
                            [&](int node) { return !links_[node].is_pointwise; });
      Group& group = groups.emplace_back();
      if (const int slot = links_[members.front()].result; slot != kNone)
        group.shape = graph_.tensors[slot].get();
      for (const int member : members) {
        group.nodes.push_back(nodes_[member]);
        const int slot = links_[member].result;
        if (slot != kNone && !is_stored(slot, members)) group.unstored.push_back(slot);
      }
    }
    return groups;
  }

 private:
  // A node's tensors, as slots.
  struct Links {
    std::vector<int> inputs;
    int result = kNone;  // the output that an epilogue can take
    bool is_pointwise = false;
    bool is_gen_index = false;  // it reads only its input's shape, but takes a tensor slot
    int place = kNone;
  };

  // Each node opens a place in the order of execution, which stays empty if it joins an earlier
  // one.
  struct Place {
    std::vector<int> members;  // ascending
    bool is_read = false;      // by a node outside
  };

  void link(int index, std::span<const Family> families) {
    const Node& node = *nodes_[index];
    Links& links = links_[index];
    node.for_each_tensor([&](const FieldSchema& field, const TensorPtr& tensor) {
      const int slot = graph_.slot_of(*tensor);
      if (tensor->ragged_offsets) links.inputs.push_back(graph_.slot_of(*tensor->ragged_offsets));
      if (field.is_output) {
        producers_[slot] = index;
      } else {
        links.inputs.push_back(slot);
      }
    });
    for (const int slot : links.inputs) ++read_counts_[slot];

    links.is_pointwise = is_pointwise(node);
    if (links.is_pointwise) {
      links.result = graph_.slot_of(*node.get(Pointwise::out_0));
      links.is_gen_index = node.get(Pointwise::mode) == PointwiseMode::GEN_INDEX;
    } else if (const Family* family = family_of(node, families); family && family->main_result) {
      if (const Tensor* result = node.get(*family->main_result))
        links.result = graph_.slot_of(*result);
    }
  }

  int place_of(int slot) const { return links_[producers_[slot]].place; }

  // True if the node is pointwise, and reads only main results of its own dims from that group.
  bool may_join(int index, int place) const {
    const Links& links = links_[index];
    return links.is_pointwise && std::ranges::all_of(links.inputs, [&](int slot) {
             if (producers_[slot] == kNone || place_of(slot) != place) return true;
             return links_[producers_[slot]].result == slot &&
                    graph_.tensors[slot]->dims == graph_.tensors[links.result]->dims;
           });
  }

  // A result that nothing reads is stored too, so that every kernel has something to write.
  bool is_stored(int slot, const std::vector<int>& members) const {
    if (!graph_.tensors[slot]->is_virtual || read_counts_[slot] == 0) return true;
    int within = 0;
    for (const int member : members) {
      if (links_[member].is_pointwise)
        within += int(std::ranges::count(links_[member].inputs, slot));
    }
    return within < read_counts_[slot];
  }

  // Nodes that join later can only lower the count of stores, so the answer stays true.
  bool fits_one_kernel(const std::vector<int>& members) const {
    int pointwise = 0, tensors = 0;
    std::vector<int> reads, scalars;
    for (const int member : members) {
      const Links& links = links_[member];
      tensors += is_stored(links.result, members) + links.is_gen_index;
      if (!links.is_pointwise) continue;
      ++pointwise;
      for (const int slot : links.inputs) {
        if (links.is_gen_index || std::ranges::binary_search(members, producers_[slot])) continue;
        add_once(graph_.tensors[slot]->is_by_value() ? scalars : reads, slot);
      }
    }
    return std::ssize(members) - pointwise <= 1 && pointwise <= kMaxEpilogueNodes &&
           tensors + std::ssize(reads) <= kMaxEpilogueTensors &&
           std::ssize(scalars) <= kMaxEpilogueScalars;
  }

  const Graph& graph_;
  const std::span<const NodePtr> nodes_;
  std::vector<Links> links_;      // for each node
  std::vector<Place> places_;     // likewise
  std::vector<int> producers_;    // for each slot, the node that writes it
  std::vector<int> read_counts_;  // for each slot, how many inputs it is
};

}  // namespace

std::vector<Group> group_nodes(const Graph& graph, std::span<const NodePtr> nodes,
                               std::span<const Family> families, bool fuse) {
  Grouping grouping(graph, nodes, families);
  for (int index = 0; index < std::ssize(nodes); ++index) grouping.add(index, fuse);
  return grouping.groups();
}

}  // namespace hipdnn
