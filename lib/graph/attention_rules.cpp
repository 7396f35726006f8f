#include "graph/attention_rules.hpp"

#include <algorithm>

#include "graph/results.hpp"

namespace hipdnn {
namespace {

enum Axis { kBatch, kHead, kRow, kColumn };

Dims4 rank_4_dims(const Node& node, TensorField field) {
  const Numbers& dims = node.get(field)->dims;
  if (dims.size() != 4) {
    invalid_node(node, node.name_of(field), " is ", list_text(dims),
                 ", and must have rank 4: [batch, heads, length, head dim]");
  }
  return {dims[0], dims[1], dims[2], dims[3]};
}

// The queries (1) or the keys (0) that the tensors shaped like the scores have room for, unless
// they all broadcast. It wins over max_seqlen, which is only a hint.
template <class Op>
std::optional<int64_t> score_extent(const Node& node, size_t from_last) {
  const auto dim = [&](TensorField field) -> int64_t {
    const Tensor* tensor = node.get(field);
    return tensor && tensor->rank() > from_last ? tensor->dims.rbegin()[from_last] : 0;
  };
  const bool is_forward = std::is_same_v<Op, Sdpa>;
  if (is_forward && dim(Sdpa::rng_dump) > 0) return dim(Sdpa::rng_dump);
  for (const TensorField field : {Op::attn_mask, Op::dropout_mask}) {
    if (dim(field) > 1) return dim(field);
  }
  if (dim(Op::block_kinds) > 1) return std::min<int64_t>(dim(Op::block_kinds), INT32_MAX) * 128;
  if (!is_forward || dim(Sdpa::block_mask) <= 1) return std::nullopt;
  return std::min<int64_t>(dim(Sdpa::block_mask), INT32_MAX) * (from_last == 1 ? 128 : 1024);
}

// Sets the batch and the longest lengths of a batch whose entries lie end to end.
template <class Op>
void read_packing(const Node& node, bool is_paged, AttentionShape& shape) {
  const Tensor *starts_q = node.get(Op::cu_seqlens_q), *starts_kv = node.get(Op::cu_seqlens_kv);
  if (is_paged && starts_kv)
    invalid_node(node, "cu_seqlens_kv does not apply to page tables; give seq_len_kv");
  const bool has_cache = is_paged || (std::is_same_v<Op, Sdpa> && node.get(Op::seq_len_kv));
  if (starts_kv ? !starts_q : starts_q && !has_cache)
    invalid_node(node, "cu_seqlens_q and cu_seqlens_kv must be given together");

  const auto longest = [&](Field<std::optional<int64_t>> field, TensorField starts, int64_t rows,
                           size_t from_last) {
    const std::optional<int64_t> given = node.get(field);
    if (given && !node.get(starts))
      invalid_node(node, node.name_of(field), " needs ", node.name_of(starts));
    if (given && *given < 0)
      invalid_node(node, node.name_of(field), " is ", *given, ", and must not be negative");
    if (!node.get(starts)) return rows;
    return score_extent<Op>(node, from_last)
        .value_or(std::clamp<int64_t>(given.value_or(rows), 1, rows));
  };
  shape.seq_len_q = longest(Op::max_seqlen_q, Op::cu_seqlens_q, shape.q[kRow], 1);
  shape.seq_len_kv = longest(Op::max_seqlen_kv, Op::cu_seqlens_kv, shape.k[kRow], 0);
  shape.batch = shape.q[kBatch];
  if (!starts_q) return;

  if (shape.q[kBatch] != 1) {
    invalid_node(node, "q is ", list_text(shape.q),
                 ", and with cu_seqlens_q must be [1, heads, tokens, head dim]");
  }
  shape.batch = vector_entries(*starts_q) - 1;
  if (shape.batch < 1) {
    invalid_node(node, "cu_seqlens_q is ", list_text(starts_q->dims),
                 ", and must list batch + 1 cumulative lengths");
  }
  require_entries(node, Op::cu_seqlens_kv, shape.batch + 1, "as many as cu_seqlens_q has");
  require_type(node, Op::cu_seqlens_q, DataType::INT32);
  require_type(node, Op::cu_seqlens_kv, DataType::INT32);
}

// The keys that a batch entry of K or V can hold: a page table's worth, or else its rows.
int64_t key_capacity(const Node& node, TensorField table_field, const Dims4& dims, int64_t batch) {
  const Tensor* table = node.get(table_field);
  if (!table) return dims[kRow];
  const int64_t pages = table->rank() < 2 ? 0 : table->dims[table->rank() / 2];
  if (table->dims != Numbers{batch, 1, pages, 1} && table->dims != Numbers{batch, pages}) {
    invalid_node(node, node.name_of(table_field), " is ", list_text(table->dims), ", and must be [",
                 batch, ", 1, pages of an entry, 1] or [", batch, ", pages of an entry]");
  }
  require_type(node, table_field, DataType::INT32);
  return int64_t(std::min<__int128>(__int128(pages) * dims[kRow], INT64_MAX));
}

// A pool does not say how many keys there are, so the first thing that does decides.
int64_t paged_seq_len_kv(const Node& node, const AttentionShape& shape) {
  const int64_t capacity = std::min(key_capacity(node, Sdpa::page_table_k, shape.k, shape.entries),
                                    key_capacity(node, Sdpa::page_table_v, shape.v, shape.entries));
  const auto at_most_capacity = [&](const char* source, int64_t keys) {
    if (keys < 1 || keys > capacity) {
      invalid_node(node, source, " asks for ", keys, " keys, but the paged k and v hold from 1 to ",
                   capacity, " for each batch entry");
    }
    return keys;
  };
  const Tensor *bias = node.get(Sdpa::attn_mask), *rng_dump = node.get(Sdpa::rng_dump);
  if (const auto given = node.get(Sdpa::max_seq_len_kv))
    return at_most_capacity("max_seq_len_kv", *given);
  if (!node.get(Sdpa::page_table_k)) return at_most_capacity("k", shape.k[kRow]);
  if (!node.get(Sdpa::page_table_v)) return at_most_capacity("v", shape.v[kRow]);
  if (bias && bias->dims.back() > 1) return at_most_capacity("the bias", bias->dims.back());
  if (rng_dump && rng_dump->rank() > 0)  // a draft may leave a result's dims unset
    return at_most_capacity("rng_dump", rng_dump->dims.back());
  return capacity;
}

void check_key_operand(const Node& node, const char* name, const Dims4& dims, int64_t heads_q,
                       bool is_paged, int64_t batch) {
  if (heads_q % dims[kHead] != 0)
    invalid_node(node, name, " has ", dims[kHead], " heads, which must divide q's ", heads_q);
  if (!is_paged && dims[kBatch] != batch)
    invalid_node(node, name, " has a batch of ", dims[kBatch], ", which must equal q's ", batch);
}

// What upstream checks in both directions. It leaves the bias's batch and heads to the engines.
template <class Op>
void check_common(const Node& node, const AttentionShape& shape) {
  require_broadcast(node, Op::attn_mask, shape.scores(), kRow);
  require_one_element(node, Op::scale);
  require_dims(node, Op::o, shape.per_query(shape.v[kColumn]));
}

void check_cache(const Node& node, const AttentionShape& shape) {
  using Op = Sdpa;
  for (const TensorField field : {Op::cache_batch_idx, Op::cache_leftpad}) {
    require_entries(node, field, shape.batch, "one for each batch entry");
    require_type(node, field, DataType::INT32);
  }
  for (const auto& [field, needed] : {std::pair{Op::k_new, Op::seq_len_kv},
                                      {Op::v_new, Op::k_new},
                                      {Op::rotary_cos, Op::k_new},
                                      {Op::rotary_cos, Op::rotary_sin},
                                      {Op::rotary_sin, Op::rotary_cos}}) {
    if (node.get(field) && !node.get(needed))
      invalid_node(node, node.name_of(field), " needs ", node.name_of(needed));
  }
  if (!node.get(Op::k_new)) return;

  const int64_t rows =
      node.get(Op::cu_seqlens_q) ? shape.q[kRow] : rank_4_dims(node, Op::k_new)[kRow];
  require_dims(node, Op::k_new, Dims4{shape.q[kBatch], shape.k[kHead], rows, shape.k[kColumn]});
  require_dims(node, Op::v_new, Dims4{shape.q[kBatch], shape.v[kHead], rows, shape.v[kColumn]});
  if (const Tensor* cos = node.get(Op::rotary_cos)) {
    if (cos->rank() != 2 || cos->dims[1] > shape.q[kColumn] / 2) {
      refuse_dims(node, Op::rotary_cos,
                  concat("be [positions, pairs], with at most ", shape.q[kColumn] / 2, " pairs"));
    }
    require_dims_of(node, Op::rotary_sin, Op::rotary_cos);
  }
}

}  // namespace

template <class Op>
AttentionShape AttentionShape::of(const Node& node) {
  AttentionShape shape{rank_4_dims(node, Op::q), rank_4_dims(node, Op::k),
                       rank_4_dims(node, Op::v)};
  const auto& [q, k, v] = std::tie(shape.q, shape.k, shape.v);
  const bool is_forward = std::is_same_v<Op, Sdpa>;
  const bool k_is_paged = is_forward && node.get(Sdpa::page_table_k);
  const bool v_is_paged = is_forward && node.get(Sdpa::page_table_v);
  read_packing<Op>(node, k_is_paged || v_is_paged, shape);

  shape.entries = shape.batch;
  if (is_forward && node.get(Sdpa::cache_batch_idx)) {
    const Tensor* table = node.get(Sdpa::page_table_k);
    shape.entries = table && table->rank() > 0 ? table->dims[kBatch] : k[kBatch];
  }
  const int64_t kv_batch = node.get(Op::cu_seqlens_kv) ? 1 : shape.entries;
  check_key_operand(node, "k", k, q[kHead], k_is_paged, kv_batch);
  check_key_operand(node, "v", v, q[kHead], v_is_paged, kv_batch);
  if (k[kColumn] != q[kColumn])
    invalid_node(node, "k has head dim ", k[kColumn], ", which must equal q's ", q[kColumn]);
  if (k_is_paged || v_is_paged) {
    shape.seq_len_kv = paged_seq_len_kv(node, shape);
  } else if (v[kRow] != k[kRow]) {
    invalid_node(node, "v has length ", v[kRow], ", which must equal k's ", k[kRow]);
  }
  return shape;
}

template <class Op>
void check_lengths(const Node& node, const AttentionShape& shape) {
  for (const TensorField lengths : {Op::seq_len_q, Op::seq_len_kv}) {
    require_entries(node, lengths, shape.batch, "one for each batch entry");
    require_type(node, lengths, DataType::INT32);
  }
  const bool has_lengths = node.get(Op::seq_len_q) || node.get(Op::seq_len_kv) ||
                           node.get(Op::cu_seqlens_q) || node.get(Op::q)->ragged_offsets ||
                           node.get(Op::k)->ragged_offsets;
  if (node.get(Op::padding_mask) && !has_lengths)
    invalid_node(node, "padding_mask needs seq_len_q, seq_len_kv or both");
}

template AttentionShape AttentionShape::of<Sdpa>(const Node&);
template AttentionShape AttentionShape::of<SdpaBackward>(const Node&);
template void check_lengths<Sdpa>(const Node&, const AttentionShape&);
template void check_lengths<SdpaBackward>(const Node&, const AttentionShape&);

void check_sdpa(const Node& node, Strictness) {
  using Op = Sdpa;
  const AttentionShape shape = AttentionShape::of<Op>(node);
  infer_shape(node, Op::o, shape.per_query(shape.v[kColumn]));
  for (const TensorField field : {Op::stats, Op::max, Op::sum_exp})
    infer_shape(node, field, shape.per_query(1));
  check_common<Op>(node, shape);
  check_cache(node, shape);
}

void check_sdpa_backward(const Node& node, Strictness) {
  using Op = SdpaBackward;
  for (const auto& [gradient, source] : {std::pair{Op::dq, Op::q},
                                         {Op::dk, Op::k},
                                         {Op::dv, Op::v},
                                         {Op::dbias, Op::attn_mask},
                                         {Op::dsink, Op::sink}}) {
    if (node.get(source)) infer_shape(node, gradient, node.get(source)->dims);
  }
  const AttentionShape shape = AttentionShape::of<Op>(node);
  check_common<Op>(node, shape);
  require_dims(node, Op::do_, shape.per_query(shape.v[kColumn]));
  require_dims(node, Op::dq, shape.q);
  require_dims(node, Op::dk, shape.k);
  require_dims(node, Op::dv, shape.v);
  require_broadcast(node, Op::dropout_mask, shape.scores());
  check_lengths<Op>(node, shape);
}

void require_entries(const Node& node, TensorField field, int64_t count, const char* of_what) {
  const Tensor* tensor = node.get(field);
  if (tensor && vector_entries(*tensor) != count)
    refuse_dims(node, field, concat("list ", count, " values: ", of_what));
}

int64_t vector_entries(const Tensor& tensor) {
  const Numbers& dims = tensor.dims;
  const bool is_vector = std::count(dims.begin(), dims.end(), 1) >= std::ssize(dims) - 1;
  return is_vector ? *std::max_element(dims.begin(), dims.end()) : 0;
}

}  // namespace hipdnn
