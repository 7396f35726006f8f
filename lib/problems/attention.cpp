#include "problems/attention.hpp"

#include <algorithm>
#include <cfloat>
#include <climits>
#include <cmath>

#include "graph/attention_rules.hpp"
#include "graph/operations.hpp"
#include "problems/work.hpp"
#include "program/score_program.hpp"
#include "support/text.hpp"

namespace hipdnn {
namespace {

using Args = AttentionArgs;
using TensorMember = TensorArg Args::*;
using ScalarMember = ScalarArg Args::*;

constexpr int kOpenBound = 2 * kMaxSeqLen;

// The features that some engine lacks.
constexpr std::pair<AttentionFeature, const char*> kFeatureNames[] = {
    {kPacked, "a packed batch (cu_seqlens)"},
    {kRagged, "ragged offsets"},
    {kBias, "a bias (attn_mask)"},
    {kDropoutGenerator, "dropout"},
    {kDropoutMask, "a dropout_mask"},
    {kPaged, "a paged k or v (page_table)"},
    {kBlockMask, "a block_mask"},
    {kScoreProgram, "a score_mod or mask_mod"},
    {kMaxOrSumExp, "the max or sum_exp output"},
    {kRngDump, "the rng_dump output"},
    {kScales, "an FP8 scale or descale"},
    {kAmax, "the amax_s or amax_o output"},
    {kDbias, "the dbias output"},
    {kCacheRows, "k_new, cache_batch_idx or cache_leftpad"},
    {kHeadScales, "a descale for each head"},
};

// How a tensor's axes become the four of a TensorArg.
enum class Arrangement {
  rows,       // [batch, head, row] or [batch, head, row, column]; only these may be ragged
  broadcast,  // right-aligned
  per_batch,  // a vector
  per_head,   // a vector
  table,      // [batch, row]
};

void set_host_value(ScalarArg& scalar, const void* value) {
  scalar.real = load_element<double>(value, scalar.type, 0);
  const bool fits = !is_float(scalar.type) || std::abs(scalar.real) < 0x1p63;
  scalar.integer = fits ? load_element<i64>(value, scalar.type, 0) : 0;
}

// Fills a problem from a node that has passed the rules. `Op` is Sdpa or SdpaBackward.
template <class Op>
class ProblemReader {
 public:
  static constexpr bool kBackward = std::is_same_v<Op, SdpaBackward>;

  ProblemReader(const Graph& graph, const Node& node)
      : graph_(graph), node_(node), shape_(AttentionShape::of<Op>(node)) {}

  AttentionProblem read() && {
    problem_.backward = kBackward;
    for (const ScalarMember scale : {&Args::descale_q, &Args::descale_k, &Args::descale_v,
                                     &Args::descale_s, &Args::scale_s, &Args::scale_o})
      (args_.*scale).real = 1;
    read_sizes();
    read_operands();
    read_lengths();
    read_band();
    read_scores();
    read_program();
    read_dropout();
    if constexpr (kBackward) {
      read_gradients();
    } else {
      read_paging();
      read_forward_outputs();
      read_fp8_scales();
      read_cache();
    }
    if (problem_.has(kPacked) && problem_.has(kRagged))
      refuse("cu_seqlens and ragged offsets both place the batch entries; give only one");
    check_precision();
    limit_lengths();
    return std::move(problem_);
  }

 private:
  void read_sizes() {
    args_.batch = limited("the batch", shape_.batch);
    args_.heads_q = limited("q's number of heads", shape_.q[1]);
    args_.heads_k = int(shape_.k[1]);
    args_.heads_v = int(shape_.v[1]);
    args_.tokens_q = args_.seq_len_q = limited("the length of q", shape_.seq_len_q);
    args_.tokens_kv = args_.seq_len_kv = limited("the length of k and v", shape_.seq_len_kv);
    args_.head_dim_qk = limited("q's head dim", shape_.q[3]);
    args_.head_dim_v = limited("v's head dim", shape_.v[3]);
    limited("the batch times q's heads", shape_.batch * shape_.q[1], INT_MAX);
  }

  void read_operands() {
    add_float(&Args::q, Op::q, Arrangement::rows);
    add_float(&Args::k, Op::k, Arrangement::rows);
    add_float(&Args::v, Op::v, Arrangement::rows);
    add_float(&Args::o, Op::o, Arrangement::rows);
    const DataType q = args_.q.type, k = args_.k.type, v = args_.v.type;
    const bool has_fp8_keys = is_fp8(k) && is_fp8(v) && (is_fp8(q) || !kBackward);
    if ((k != q || v != q) && !has_fp8_keys) {
      refuse("q, k and v have types ", q, ", ", k, " and ", v,
             ", but must share a type unless all are FP8, or going forward k and v are");
    }
    add_statistic(&Args::stats, Op::stats, kBackward ? 0u : kStats);
  }

  void read_lengths() {
    check_lengths<Op>(node_, shape_);
    add(&Args::lengths_q, Op::seq_len_q, Arrangement::per_batch, kLengths);
    add(&Args::lengths_kv, Op::seq_len_kv, Arrangement::per_batch, kLengths);
    if (add(&Args::starts_q, Op::cu_seqlens_q, Arrangement::per_batch, kPacked))
      args_.tokens_q = limited("q's number of tokens", shape_.q[2]);
    if (add(&Args::starts_kv, Op::cu_seqlens_kv, Arrangement::per_batch, kPacked))
      args_.tokens_kv = limited("k's number of tokens", shape_.k[2]);
  }

  // max_seqlen is only a hint, so a packed sequence may be as long as all the tokens, or as the
  // tensors that have an element for each score.
  void limit_lengths() {
    const auto limit = [&](int axis, int& planned, int tokens, int mask_block) {
      int longest = tokens;
      bool is_dense = false;
      for (const TensorArg* tensor : {&args_.bias, &args_.dropout_mask, &args_.block_mask}) {
        const int step = tensor == &args_.block_mask ? mask_block : 1;
        if (tensor->stride[axis] != 0) longest = std::min(longest, round_up(planned, step));
        is_dense |= tensor->present();
      }
      if (args_.rng_dump.present() || args_.d_bias.stride[axis] != 0) return planned;
      planned = is_dense ? longest : std::min(planned, tokens);
      return longest;
    };
    args_.length_limit_q = limit(2, args_.seq_len_q, args_.tokens_q, kBlockMaskTile);
    const int keys_in_byte = (problem_.has(kBlockKinds) ? 1 : 8) * kBlockMaskTile;
    args_.length_limit_kv = limit(3, args_.seq_len_kv, args_.tokens_kv, keys_in_byte);
  }

  void read_band() {
    const bool top_left_flag = node_.get(Op::causal_mask);
    const bool bottom_right_flag = node_.get(Op::causal_mask_bottom_right);
    if (top_left_flag && bottom_right_flag)
      refuse("causal_mask and causal_mask_bottom_right are both set; set only one");
    args_.left_bound = bound(Op::left_bound);
    args_.right_bound = bound(Op::right_bound);
    if (top_left_flag || bottom_right_flag) args_.right_bound = 0;
    args_.bottom_right =
        bottom_right_flag || node_.get(Op::diagonal_alignment) == DiagonalAlignment::BOTTOM_RIGHT;
    use_if(args_.left_bound != kOpenBound, kLeftBound);
    use_if(args_.right_bound != kOpenBound, kRightBound);
  }

  void read_scores() {
    args_.scale.real = node_.get(Op::attn_scale_value).value_or(1 / std::sqrt(args_.head_dim_qk));
    if (!add_scalar(&Args::scale, Op::scale) && !std::isfinite(args_.scale.real))
      refuse("attn_scale_value is ", args_.scale.real, ", and must be finite");

    args_.softcap = node_.get(Op::softcap).value_or(0);
    if (!(args_.softcap >= 0 && std::isfinite(args_.softcap)))
      refuse("softcap is ", args_.softcap, ", and must be positive and finite, or 0 for none");
    use_if(args_.softcap > 0, kSoftcap);
    args_.softcap_inverse = 1 / std::max<double>(args_.softcap, FLT_MIN);

    use_if(node_.get(Op::alibi_mask), kAlibi);
    require_broadcast(node_, Op::alibi_slopes, Dims4{shape_.batch, shape_.q[1], 1, 1});
    add_float(&Args::alibi_slopes, Op::alibi_slopes, Arrangement::broadcast, kAlibi);

    require_broadcast(node_, Op::attn_mask, shape_.scores());
    const Tensor* bias = add(&Args::bias, Op::attn_mask, Arrangement::broadcast, kBias);
    if (bias && !is_float(bias->type) && bias->type != DataType::BOOLEAN)
      refuse("the bias (attn_mask) has type ", bias->type, ", and must be a float type or BOOLEAN");
    use_if(bias && bias->type == DataType::BOOLEAN, kKeepMask);

    if constexpr (kBackward) {
      add_per_head(&Args::sink, Op::sink, kSink);
    } else {
      add_per_head(&Args::sink, Op::sink_token, kSink);
      const int64_t row_tiles = ceil_div(args_.seq_len_q, kBlockMaskTile);
      const int64_t bytes = ceil_div(ceil_div(args_.seq_len_kv, kBlockMaskTile), 8);
      require_broadcast(node_, Op::block_mask, Dims4{shape_.batch, shape_.q[1], row_tiles, bytes});
      require_type(node_, Op::block_mask, DataType::UINT8);
      add(&Args::block_mask, Op::block_mask, Arrangement::broadcast, kBlockMask);
    }
  }

  void read_program() {
    if (node_.get(Op::block_kinds) && problem_.has(kBlockMask))
      refuse("block_mask and block_kinds are both set; set only one");
    require_broadcast(node_, Op::block_kinds,
                      Dims4{shape_.batch, shape_.q[1], ceil_div(args_.seq_len_q, kBlockMaskTile),
                            ceil_div(args_.seq_len_kv, kBlockMaskTile)});
    require_type(node_, Op::block_kinds, DataType::UINT8);
    add(&Args::block_mask, Op::block_kinds, Arrangement::broadcast, kBlockMask | kBlockKinds);

    const Numbers& words = node_.get(Op::score_program);
    TensorList gradients;
    if constexpr (kBackward) gradients = node_.get(Op::dcaptures);
    if (words.empty() && node_.get(Op::captures).empty() && gradients.empty()) return;
    if constexpr (kBackward) {
      const bool is_widened = node_.get(Op::do_)->type == DataType::DOUBLE;
      if (!gradients.empty() && is_widened && args_.q.type != DataType::DOUBLE)
        refuse("with dcaptures, do may be DOUBLE only if q is");
    }
    const DataType real = args_.q.type == DataType::DOUBLE ? DataType::DOUBLE : DataType::FLOAT;
    problem_.program = std::make_shared<ScoreProgram>(graph_, node_, words, node_.get(Op::captures),
                                                      gradients, real);
    problem_.features |= problem_.program->features();
    if (problem_.has(kScoreMod) && problem_.has(kSoftcap | kBias | kAlibi))
      refuse("a score_mod cannot go with a bias, a soft cap or ALiBi; make them part of it");
  }

  void read_dropout() {
    const double probability = node_.get(Op::dropout_probability).value_or(0);
    if (!(probability >= 0 && probability < 1))
      refuse("dropout_probability is ", probability, ", and must be at least 0 and below 1");
    args_.dropout_scale.real = 1 / (1 - probability);
    args_.dropout_scale_inv.real = 1 - probability;
    bool is_scaled = add_scalar(&Args::dropout_scale, Op::dropout_scale);
    if constexpr (kBackward)
      is_scaled |= add_scalar(&Args::dropout_scale_inv, Op::dropout_scale_inv);
    add_scalar(&Args::seed, Op::seed);
    add_scalar(&Args::offset, Op::offset);

    require_broadcast(node_, Op::dropout_mask, shape_.scores());
    if (add(&Args::dropout_mask, Op::dropout_mask, Arrangement::broadcast, kDropoutMask)) return;
    if (probability > 0 && !args_.seed.present())
      refuse("dropout_probability is ", probability, ", which needs a seed or a dropout_mask");
    args_.dropout_threshold = u32(std::lround(probability * 65536));
    // A scale with no probability still applies: the generator then keeps everything.
    use_if(probability > 0 || is_scaled, kDropoutGenerator);
  }

  void read_paging() {
    add_pool(&Args::page_table_k, Op::page_table_k, args_.k, shape_.k, args_.paging_k);
    add_pool(&Args::page_table_v, Op::page_table_v, args_.v, shape_.v, args_.paging_v);
    // With no page table it only bounds the lengths, and every entry may be shorter.
    const int64_t most_keys = node_.get(Op::max_seq_len_kv).value_or(shape_.seq_len_kv);
    const bool lengths_vary =
        args_.lengths_kv.present() || args_.starts_kv.present() || args_.k.ragged();
    if (most_keys < (lengths_vary ? 0 : shape_.seq_len_kv))
      refuse("max_seq_len_kv is ", most_keys, ", but k has length ", shape_.seq_len_kv);
  }

  void read_forward_outputs() {
    if (node_.get(Op::generate_stats).value_or(false) && !args_.stats.present())
      refuse("generate_stats is set, but there is no stats tensor");
    add_statistic(&Args::max, Op::max, kMaxOrSumExp);
    add_statistic(&Args::sum_exp, Op::sum_exp, kMaxOrSumExp);
    require_dims(node_, Op::rng_dump, shape_.scores());
    add_float(&Args::rng_dump, Op::rng_dump, Arrangement::broadcast, kRngDump);
    require_one_element(node_, Op::amax_s);
    require_one_element(node_, Op::amax_o);
    add_float(&Args::amax_s, Op::amax_s, Arrangement::per_batch, kAmax);
    add_float(&Args::amax_o, Op::amax_o, Arrangement::per_batch, kAmax);
  }

  void read_fp8_scales() {
    add_descale(&Args::descale_q, Op::descale_q, args_.heads_k, args_.steps_q);
    add_descale(&Args::descale_k, Op::descale_k, args_.heads_k, args_.steps_k);
    add_descale(&Args::descale_v, Op::descale_v, args_.heads_v, args_.steps_v);
    use_if(add_scalar(&Args::descale_s, Op::descale_s), kScales);
    use_if(add_scalar(&Args::scale_s, Op::scale_s), kScales);
    use_if(add_scalar(&Args::scale_o, Op::scale_o), kScales);
  }

  void read_cache() {
    add(&Args::cache_batch_idx, Op::cache_batch_idx, Arrangement::per_batch, kCacheRows);
    add(&Args::cache_leftpad, Op::cache_leftpad, Arrangement::per_batch, kCacheRows);
    if (node_.get(Op::k_new)) read_new_rows();
    if (!problem_.has(kCacheRows)) return;
    if (args_.starts_kv.present() || problem_.has(kRagged))
      refuse("a cache cannot be packed (cu_seqlens_kv), nor go with ragged offsets");
    args_.cache_entries = limited("the cache's batch", shape_.entries, INT_MAX);
  }

  void read_new_rows() {
    NewRows& rows = problem_.new_rows;
    problem_.features |= kAppends | kCacheRows;
    args_.new_keys = limited("the length of k_new", node_.get(Op::k_new)->dims[2]);
    add_new_rows(&NewRows::k, Op::k_new, Arrangement::rows);
    add_new_rows(&NewRows::v, Op::v_new, Arrangement::rows);
    require_writable(Op::k);
    if (rows.v.present()) require_writable(Op::v);

    const Tensor* cos = node_.get(Op::rotary_cos);
    if (!cos) return;
    add_new_rows(&NewRows::q, Op::q, Arrangement::rows);
    add_new_rows(&NewRows::cos, Op::rotary_cos, Arrangement::broadcast);
    add_new_rows(&NewRows::sin, Op::rotary_sin, Arrangement::broadcast);
    require_type(node_, Op::rotary_sin, cos->type);
    rows.positions = limited("the length of rotary_cos", cos->dims[0], INT_MAX);
    rows.rotated_pairs = int(cos->dims[1]);
    rows.interleaved = node_.get(Op::rotary_interleaved).value_or(false);
    rows.queries_advance = problem_.has(kBand);
    const i64 token = i64(args_.heads_q) * args_.head_dim_qk;
    const i64 entry = problem_.has(kPacked) ? 0 : token * args_.tokens_q;
    args_.q = {.stride = {entry, args_.head_dim_qk, token, 1}, .type = args_.q.type};
  }

  // The graph has no edge that would order another reader before or after the write.
  void require_writable(TensorField field) const {
    const Tensor& cache = *node_.get(field);
    if (cache.is_virtual || !has_distinct_elements(cache, 0)) {
      refuse(node_.name_of(field),
             " is appended to, so it must not be virtual, nor have elements that share memory");
    }
    const auto uses_cache = [&](const NodePtr& node) {
      bool uses = false;
      node->for_each_tensor([&](const auto&, const TensorPtr& each) { uses |= &*each == &cache; });
      return uses;
    };
    if (std::ranges::count_if(graph_.nodes, uses_cache) > 1)
      refuse(node_.name_of(field), " is appended to, so no other node may use it");
  }

  void read_gradients() {
    add_float(&Args::d_o, Op::do_, Arrangement::rows);
    add_float(&Args::dq, Op::dq, Arrangement::rows);
    add_float(&Args::dk, Op::dk, Arrangement::rows);
    add_float(&Args::dv, Op::dv, Arrangement::rows);
    add_statistic(&Args::d_stats, Op::dstats, kDstats);
    if (node_.get(Op::dsink) && !args_.sink.present()) refuse("dsink needs a sink");
    add_per_head(&Args::d_sink, Op::dsink, kDsink);

    const Tensor *bias = node_.get(Op::attn_mask), *dbias = node_.get(Op::dbias);
    if (dbias && (!bias || bias->type == DataType::BOOLEAN))
      refuse("dbias needs an additive bias (attn_mask)");
    if (dbias && dbias->dims != bias->dims)
      refuse("dbias is ", list_text(dbias->dims), ", and must be the bias's ",
             list_text(bias->dims));
    add_float(&Args::d_bias, Op::dbias, Arrangement::broadcast, kDbias);
  }

  // A narrow type is a permission that we need not use. A wider one would be a promise.
  void check_precision() const {
    const DataType inputs = args_.q.type;
    DataType compute = node_.compute_type;
    if (compute == DataType::UNSET) compute = graph_.attributes.compute_type;
    if (compute == DataType::UNSET) compute = DataType::FLOAT;
    if (!is_float(compute) || (compute == DataType::DOUBLE && inputs != DataType::DOUBLE)) {
      unsupported(describe(node_), ": compute type ", compute, " is not supported on ", inputs,
                  " inputs; use FLOAT, or DOUBLE tensors to compute in double");
    }
    if constexpr (!kBackward) {
      const DataType mode = node_.get(Op::mma_core_mode);
      if (mode != DataType::UNSET && (!is_float(mode) || (is_fp8(mode) && !is_fp8(inputs)))) {
        unsupported(describe(node_), ": mma_core_mode ", mode, " is not supported on ", inputs,
                    " inputs; leave it unset, or give q, k and v that type");
      }
    }
  }

  // Each of the add functions passes over a field that is not set, and then gives null or false.

  const Tensor* lay_out(TensorArg& arg, TensorField field, Arrangement layout) const {
    const Tensor* tensor = readable(field);
    if (!tensor) return nullptr;
    if (tensor->is_by_value()) {
      unsupported(describe(node_), ": ", node_.name_of(field),
                  " is passed by value, which only scales, the seed and the offset can be");
    }
    arg.type = tensor->type;
    for (size_t axis = 0; axis < tensor->rank(); ++axis) {
      if (tensor->dims[axis] == 1) continue;
      const size_t place = layout == Arrangement::rows        ? axis
                           : layout == Arrangement::broadcast ? axis + 4 - tensor->rank()
                           : layout == Arrangement::table     ? 2 * axis
                           : layout == Arrangement::per_head  ? 1
                                                              : 0;
      arg.stride[place] = tensor->strides[axis];
    }
    return tensor;
  }

  const Tensor* add(TensorMember member, TensorField field, Arrangement layout,
                    unsigned feature = 0) {
    TensorArg& arg = args_.*member;
    const Tensor* tensor = lay_out(arg, field, layout);
    if (!tensor) return nullptr;
    int ragged_slot = -1;
    int64_t row_span = 0;
    if (tensor->ragged_offsets) {
      if (layout != Arrangement::rows) refuse(node_.name_of(field), " cannot have ragged offsets");
      ragged_slot = add_ragged_offsets(arg, *tensor, node_.name_of(field));
      row_span =
          1 + (tensor->dims[1] - 1) * arg.stride[1] + (tensor->dims.back() - 1) * arg.stride[3];
    }
    problem_.tensor_slots.push_back({member, graph_.slot_of(*tensor), ragged_slot, row_span});
    problem_.features |= feature;
    return tensor;
  }

  int add_ragged_offsets(TensorArg& arg, const Tensor& tensor, std::string_view name) {
    const Tensor& offsets = *tensor.ragged_offsets;
    const bool is_index = offsets.type == DataType::INT32 || offsets.type == DataType::INT64;
    if (!is_index || offsets.dims[0] - 1 != shape_.batch || !vector_entries(offsets)) {
      refuse("the ragged offsets of ", name, " are ", offsets.type, " ", list_text(offsets.dims),
             ", and must be INT32 or INT64 [", shape_.batch + 1, ", 1, 1, 1]");
    }
    if (*std::min_element(arg.stride + 1, arg.stride + 4) < 0)
      refuse(name, " is ragged, so its strides must not be negative: ", list_text(tensor.strides));
    // A few of upstream's files are so. Read as [B, H, S, D], they would attend across heads.
    const int64_t unit = tensor.ragged_multiplier;
    if (unit > 1 && unit == tensor.strides[1] && tensor.dims[1] > 1) {
      refuse("the ragged offsets of ", name, " count along axis 1, which is the heads'. If ",
             list_text(tensor.dims), " is [batch, length, heads, head dim], swap the middle two ",
             "dims and strides");
    }
    arg.stride[0] = 0;
    arg.ragged_type = offsets.type;
    limited("the stride of ragged offsets", std::abs(offsets.strides[0]), INT_MAX);
    arg.ragged_offsets_stride = int(offsets.strides[0]);
    arg.ragged_multiplier = limited("ragged_offset_multiplier", tensor.ragged_multiplier, INT_MAX);
    // No buffer is larger than this bound.
    arg.ragged_limit = std::min<i64>(
        (tensor.dims[0] - 1) * ragged_entry_elements(tensor) + (tensor.dims[2] - 1) * arg.stride[2],
        i64(1) << 46);
    problem_.features |= kRagged;
    return graph_.slot_of(offsets);
  }

  void require_float(TensorField field) const {
    const Tensor* tensor = node_.get(field);
    if (tensor && !is_float(tensor->type)) {
      refuse(node_.name_of(field), " has type ", tensor->type,
             ", and must be FLOAT, HALF, BFLOAT16, DOUBLE or FP8");
    }
  }

  void add_float(TensorMember member, TensorField field, Arrangement layout, unsigned feature = 0) {
    require_float(field);
    add(member, field, layout, feature);
  }

  void add_new_rows(TensorArg NewRows::* member, TensorField field, Arrangement layout) {
    require_float(field);
    const Tensor* tensor = lay_out(problem_.new_rows.*member, field, layout);
    if (!tensor) return;
    use_if(tensor->ragged_offsets != nullptr, kRagged);
    problem_.new_row_slots.emplace_back(member, graph_.slot_of(*tensor));
  }

  // One number, or one for each batch entry or each of `heads` heads.
  void add_descale(ScalarMember member, TensorField field, int heads, DescaleSteps& steps) {
    const Tensor* tensor = node_.get(field);
    if (!tensor || tensor->has_one_element()) return use_if(add_scalar(member, field), kScales);
    require_broadcast(node_, field, Dims4{shape_.batch, heads, 1, 1});
    if (tensor->ragged_offsets) refuse(node_.name_of(field), " cannot have ragged offsets");
    TensorArg arg{};
    lay_out(arg, field, Arrangement::broadcast);
    limited("a descale's stride", std::max(std::abs(arg.stride[0]), std::abs(arg.stride[1])));
    steps = {int(arg.stride[0]), int(arg.stride[1]), args_.heads_q / heads};
    (args_.*member).type = tensor->type;
    problem_.scalar_slots.push_back({member, graph_.slot_of(*tensor), false});
    problem_.features |= kScales | kHeadScales;
  }

  // One number for each query. The last axis may be left out.
  void add_statistic(TensorMember member, TensorField field, unsigned feature) {
    const Tensor* tensor = node_.get(field);
    if (tensor && tensor->dims != Numbers(shape_.q.begin(), shape_.q.end() - 1))
      require_dims(node_, field, shape_.per_query(1));
    add_float(member, field, Arrangement::rows, feature);
  }

  void add_per_head(TensorMember member, TensorField field, unsigned feature) {
    require_entries(node_, field, shape_.q[1], "one for each head of q");
    const Tensor* tensor = node_.get(field);
    if (tensor && tensor->rank() == 4) require_dims(node_, field, Dims4{1, shape_.q[1], 1, 1});
    add_float(member, field, Arrangement::per_head, feature);
  }

  void add_pool(TensorMember member, TensorField table, const TensorArg& pool, const Dims4& dims,
                Paging& paging) {
    if (!node_.get(table)) return;
    add(member, table, node_.get(table)->rank() == 2 ? Arrangement::table : Arrangement::broadcast,
        kPaged);
    if (!args_.lengths_kv.present()) refuse(node_.name_of(table), " needs the lengths, seq_len_kv");
    if (pool.ragged()) refuse("the pool of ", node_.name_of(table), " cannot have ragged offsets");
    paging = {limited("the number of pages", dims[0], INT_MAX), limited("the page size", dims[2])};
  }

  bool add_scalar(ScalarMember member, TensorField field) {
    const Tensor* tensor = readable(field);
    if (!tensor) return false;
    require_one_element(node_, field);
    if (tensor->ragged_offsets) refuse(node_.name_of(field), " cannot have ragged offsets");
    ScalarArg& scalar = args_.*member;
    scalar.type = tensor->type;
    if (tensor->value) {
      set_host_value(scalar, &*tensor->value);
    } else {
      problem_.scalar_slots.push_back({member, graph_.slot_of(*tensor), tensor->is_by_value()});
    }
    return true;
  }

  const Tensor* readable(TensorField field) const {
    const Tensor* tensor = node_.get(field);
    if (tensor && !is_loadable(tensor->type))
      refuse(node_.name_of(field), " cannot have type ", tensor->type);
    return tensor;
  }

  int bound(Field<std::optional<int64_t>> field) const {
    const int64_t keys = node_.get(field).value_or(-1);
    if (keys < -1)
      refuse(node_.name_of(field), " is ", keys, ", and must be at least 0, or -1 for no bound");
    return keys == -1 ? kOpenBound : int(std::min<int64_t>(keys, kOpenBound));
  }

  int limited(const char* what, int64_t size, int limit = kMaxSeqLen) const {
    if (size > limit) refuse(what, " is ", size, ", over the limit of ", limit);
    return int(size);
  }

  void use_if(bool is_used, AttentionFeature feature) {
    if (is_used) problem_.features |= feature;
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    invalid_node(node_, parts...);
  }

  const Graph& graph_;
  const Node& node_;
  const AttentionShape shape_;
  AttentionProblem problem_;
  Args& args_ = problem_.args;
};

}  // namespace

AttentionProblem AttentionProblem::from(const Graph& graph, const Node& node) {
  return node.schema->kind == OperationKind::sdpa ? ProblemReader<Sdpa>(graph, node).read()
                                                  : ProblemReader<SdpaBackward>(graph, node).read();
}

AttentionArgs AttentionProblem::bind(const Invocation& invocation) const {
  const std::span<void* const> pointers = invocation.pointers;
  AttentionArgs bound = args;
  for (const auto& [field, slot, ragged_slot, row_span] : tensor_slots) {
    TensorArg& tensor = bound.*field;
    tensor.data = pointers[slot];
    if (ragged_slot < 0) continue;
    // A ragged buffer may be smaller than the declared dims. Offsets and lengths stay inside it.
    tensor.ragged_offsets = pointers[ragged_slot];
    const i64 room = invocation.size_of(slot) / (bits_of(tensor.type) / 8) - row_span;
    tensor.ragged_limit = std::clamp<i64>(room, -(i64(1) << 46), tensor.ragged_limit);
    const bool has_keys =
        field == &Args::k || field == &Args::v || field == &Args::dk || field == &Args::dv;
    int& longest = has_keys ? bound.length_limit_kv : bound.length_limit_q;
    if (room < (longest - 1) * tensor.stride[2])
      longest = room < 0 ? 0 : int(room / tensor.stride[2]) + 1;
  }
  for (const auto& [field, slot, on_host] : scalar_slots) {
    if (on_host) {
      set_host_value(bound.*field, pointers[slot]);
    } else {
      (bound.*field).data = pointers[slot];
    }
  }
  if (program) bound.captures = program->bind(invocation);
  if (new_rows.q.present()) bound.q.data = invocation.workspace - rotated_bytes();
  return bound;
}

std::string AttentionProblem::program_text() const { return program ? program->gpu_text() : ""; }

CacheAppend AttentionProblem::bind_append(const Invocation& invocation) const {
  CacheAppend append{bind(after_append(invocation)), new_rows};
  for (const auto& [field, slot] : new_row_slots)
    (append.rows.*field).data = invocation.pointers[slot];
  return append;
}

Invocation AttentionProblem::after_append(const Invocation& invocation) const {
  Invocation rest = invocation;
  rest.workspace += rotated_bytes();
  return rest;
}

size_t AttentionProblem::rotated_bytes() const {
  if (!new_rows.q.present()) return 0;
  return aligned_up(size_t(args.stored_batch()) * args.tokens_q * args.q.stride[2] *
                    (bits_of(args.q.type) / 8));
}

bool AttentionProblem::is_batch_invariant(const Knobs& knobs) const {
  return knobs.deterministic && !backward && has(kRowPlacement);
}

void AttentionProblem::require_none(unsigned unsupported_features) const {
  for (const auto& [feature, name] : kFeatureNames) {
    if (has(feature & unsupported_features)) unsupported("these kernels do not support ", name);
  }
}

}  // namespace hipdnn
