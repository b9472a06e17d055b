#include "attention/call.h"

#include <tuple>

#include "support/arguments.h"

namespace fastattn::test::attention {
namespace {

// `turn` counts the tensors of a call, which under kMixed all differ from their neighbours.
Layout token_layout(const Case& c, int turn, bool repeated = false) {
  using Order = std::vector<int>;
  const bool ragged = c.batch.ragged;
  constexpr std::array kAligned{Storage::kContiguous, Storage::kHeadMajor, Storage::kSequenceMajor};
  const bool mixed = c.storage == Storage::kMixed;
  const int64_t gap = mixed ? 8 * turn : 0;
  switch (mixed ? kAligned.at(turn % kAligned.size()) : c.storage) {
    case Storage::kHeadMajor:
      return {.order = ragged ? Order{1, 0, 2} : Order{0, 2, 1, 3}, .gap = gap};
    case Storage::kSequenceMajor:
      return {.order = ragged ? Order{} : Order{1, 0, 2, 3}, .gap = gap};
    case Storage::kGaps:
      return {.gap = 8, .offset = 8};
    case Storage::kBroadcast:
      if (!repeated) return {};
      return {.broadcast = c.broadcasts_batch() ? Order{0, 2} : Order{ragged ? 1 : 2}};
    case Storage::kMisaligned:
      return {.offset = 1};
    case Storage::kOddGaps:
      return {.gap = 3};
    case Storage::kStrided:
      return {.order = ragged ? Order{2, 0, 1} : Order{}, .step = 2};
    default:
      return {.gap = gap};
  }
}

Layout lse_layout(const Case& c) {
  if (c.storage == Storage::kContiguous || c.storage == Storage::kPacked) return {};
  if (c.storage == Storage::kGaps || c.storage == Storage::kOddGaps) return {.gap = 3, .offset = 1};
  return {.order = c.batch.ragged ? std::vector{1, 0} : std::vector{2, 0, 1}};
}

// For a Bias, a Mask or a BlockMask.
template <class Spread>
Layout spread_layout(const Spread& spread) {
  Layout layout{.offset = spread.misaligned ? 1 : 0};
  if (spread.transposed) layout.order = {1, 0, 3, 2};
  for (int axis = 0; axis < 4; ++axis) {
    if (spread.zero_strides && (spread.broadcast >> axis & 1) != 0)
      layout.broadcast.push_back(axis);
  }
  return layout;
}

// Under kMixed it is transposed exactly when the bias is not.
Layout dbias_layout(const Case& c) {
  Layout layout = c.storage == Storage::kGaps ? Layout{.gap = 3, .offset = 1} : Layout{};
  if (c.bias.transposed != (c.storage == Storage::kMixed)) layout.order = {1, 0, 3, 2};
  return layout;
}

// q, k and v, or their gradients.
std::tuple<Tensor, Tensor, Tensor> make_three(Device& device, const Case& c, bool inputs) {
  const int turn = inputs ? 0 : 5;
  if (c.storage != Storage::kPacked) {
    return {Tensor(device, c.dtype, c.q_shape(), token_layout(c, turn)),
            Tensor(device, c.dtype, c.k_shape(), token_layout(c, turn + 1, inputs)),
            Tensor(device, c.dtype, c.v_shape(), token_layout(c, turn + 2, inputs))};
  }
  const int token = c.batch.ragged ? 0 : 1, head = token + 1;
  const int queries = c.batch.queries.extent, keys = c.batch.keys.extent;
  Shape shape = c.q_shape();
  shape[token] = std::max(queries, keys);
  shape[head] = c.heads + 2 * c.kv_heads();
  shape.back() = c.widest_dim();
  const Tensor all(device, c.dtype, shape);
  const auto part = [&](int tokens, int first_head, int heads, int features) {
    return all.slice(token, 0, tokens).slice(head, first_head, heads).slice(head + 1, 0, features);
  };
  return {part(queries, 0, c.heads, c.head_dim), part(keys, c.heads, c.kv_heads(), c.head_dim),
          part(keys, c.heads + c.kv_heads(), c.kv_heads(), c.v_dim())};
}

}  // namespace

Call::Call(Device& on, const Case& c, fastattn_context context)
    : Call(on, c, make_inputs(c), context) {}

Call::Call(Device& on, const Case& c, const Inputs& inputs, fastattn_context context)
    : device(on), plan(create_plan(context != nullptr ? context : on.context(), c)) {
  allocate(c);
  load(c, inputs);
  describe(c);
  if (c.pooled) return;
  forward_workspace =
      give_workspace(device, fastattn_attention_forward_workspace_size, plan, forward);
  if (!c.backward) return;
  backward_workspace =
      give_workspace(device, fastattn_attention_backward_workspace_size, plan, backward);
}

void Call::allocate(const Case& c) {
  std::tie(q, k, v) = make_three(device, c, true);
  out = Tensor(device, c.dtype, c.out_shape(), token_layout(c, 3));
  if (c.backward) {
    lse = Tensor(device, kFloat, c.lse_shape(), lse_layout(c));
    dout = Tensor(device, c.dtype, c.out_shape(), token_layout(c, 4, true));
    std::tie(dq, dk, dv) = make_three(device, c, false);
  }
  const Layout small = c.strided_tables ? Layout{.step = 3, .gap = 1, .offset = 1} : Layout{};
  table_q = make_table(device, c.batch.queries, small);
  table_k = make_table(device, c.batch.keys, small);
  if (c.key_mask != KeyMask::kNone) {
    const bool bytes = c.key_mask == KeyMask::kHoles;
    key_mask = Tensor(device, bytes ? FASTATTN_DTYPE_UINT8 : FASTATTN_DTYPE_BOOL,
                      c.key_mask_shape(), small);
  }
  if (c.bias.values != BiasValues::kNone) {
    bias = Tensor(device, c.bias_dtype(), c.bias_shape(), spread_layout(c.bias));
  }
  if (c.mask.values != MaskValues::kNone) {
    const bool bytes = c.mask.values == MaskValues::kHoles;
    score_mask = Tensor(device, bytes ? FASTATTN_DTYPE_UINT8 : FASTATTN_DTYPE_BOOL, c.mask_shape(),
                        spread_layout(c.mask));
  }
  if (c.block_mask.values != BlockValues::kNone) {
    const bool bytes = c.block_mask.values == BlockValues::kMany;
    block_mask = Tensor(device, bytes ? FASTATTN_DTYPE_UINT8 : FASTATTN_DTYPE_BOOL,
                        c.block_mask_shape(), spread_layout(c.block_mask));
  }
  if (c.alibi != Alibi::kNone) alibi = Tensor(device, kFloat, c.alibi_shape(), small);
  if (c.sinks != Sinks::kNone) sinks = Tensor(device, kFloat, {c.heads}, small);
  // Under kMixed it is contiguous, and lse is not.
  const Layout like_lse = c.storage == Storage::kMixed ? Layout{} : lse_layout(c);
  if (c.dlse) dlse = Tensor(device, kFloat, c.lse_shape(), like_lse);
  if (c.dbias != Dbias::kNone)
    dbias = Tensor(device, c.dbias_dtype(), c.bias_shape(), dbias_layout(c));
  if (c.dsinks) dsinks = Tensor(device, kFloat, {c.heads}, small);
  if (c.rng_pointers) rng_words = Tensor(device, FASTATTN_DTYPE_INT64, {2});
}

void Call::load(const Case& c, const Inputs& inputs) const {
  const auto write = [](const Tensor& tensor, const Values& values) {
    if (tensor) tensor.write(values);
  };
  write(q, inputs.q);
  write(k, inputs.k);
  write(v, inputs.v);
  write(dout, inputs.dout);
  write(key_mask, inputs.key_mask);
  write(bias, inputs.bias);
  write(score_mask, inputs.mask);
  write(block_mask, inputs.block_mask);
  write(alibi, inputs.alibi);
  write(sinks, inputs.sinks);
  write(dlse, inputs.dlse);
  write_table(table_q, c.batch.queries);
  write_table(table_k, c.batch.keys);
  write_rng(rng_words, c.seed, c.rng_offset);
}

void Call::describe(const Case& c) {
  forward = {.struct_size = sizeof forward,
             .q = q.view(),
             .k = k.view(),
             .v = v.view(),
             .out = out.view(),
             .lse = lse.view(),
             .max_seqlen_q = c.batch.queries.max_seqlen,
             .max_seqlen_k = c.batch.keys.max_seqlen,
             .key_mask = key_mask.view(),
             .bias = bias.view(),
             .mask = score_mask.view(),
             .alibi = alibi.view(),
             .sinks = sinks.view(),
             .has_scale = c.scale ? 1 : 0,
             .has_window = c.window ? 1 : 0,
             .scale = c.scale.value_or(0),
             .window_left = c.window.value_or(Window{}).left,
             .window_right = c.window.value_or(Window{}).right,
             .softcap = c.softcap,
             .dropout_p = c.dropout_p,
             .rng = rng_argument(rng_words, c.seed, c.rng_offset),
             .block_mask = block_mask.view(),
             .block_size_q = c.block_mask.size_q,
             .block_size_k = c.block_mask.size_k};
  (c.batch.ragged ? forward.offsets_q : forward.lengths_q) = table_q.view();
  (c.batch.ragged ? forward.offsets_k : forward.lengths_k) = table_k.view();
  backward = {.struct_size = sizeof backward,
              .forward = &forward,
              .dout = dout.view(),
              .dq = dq.view(),
              .dk = dk.view(),
              .dv = dv.view(),
              .dlse = dlse.view(),
              .dbias = dbias.view(),
              .dsinks = dsinks.view(),
              .deterministic = c.deterministic ? 1 : 0};
}

fastattn_status Call::run_forward(fastattn_stream stream) const {
  return fastattn_attention_forward(plan.get(), stream != nullptr ? stream : device.stream(),
                                    &forward);
}

fastattn_status Call::run_backward(fastattn_stream stream) const {
  return fastattn_attention_backward(plan.get(), stream != nullptr ? stream : device.stream(),
                                     &backward);
}

std::string Call::forward_kernel() const {
  return kernel_name(fastattn_attention_forward_kernel_name, plan, forward);
}

std::string Call::backward_kernel() const {
  return kernel_name(fastattn_attention_backward_kernel_name, plan, backward);
}

std::string Call::forward_errors(const Outputs<Expected>& expected) const {
  forward_workspace.accept();
  return mismatch("out", out, expected.out) + (lse ? mismatch("lse", lse, expected.lse) : "");
}

std::string Call::backward_errors(const Outputs<Expected>& expected) const {
  backward_workspace.accept();
  return mismatch("dq", dq, expected.dq) + mismatch("dk", dk, expected.dk) +
         mismatch("dv", dv, expected.dv) + (dbias ? mismatch("dbias", dbias, expected.dbias) : "") +
         (dsinks ? mismatch("dsinks", dsinks, expected.dsinks) : "");
}

std::string Call::errors(const Outputs<Expected>& expected) const {
  std::string lines = forward_errors(expected);
  lines += backward_errors(expected);
  return lines + stray_writes();
}

std::string Call::stray_writes() const {
  return test::stray_writes({{"q", &q},
                             {"k", &k},
                             {"v", &v},
                             {"out", &out},
                             {"lse", &lse},
                             {"dout", &dout},
                             {"dq", &dq},
                             {"dk", &dk},
                             {"dv", &dv},
                             {"table_q", &table_q},
                             {"table_k", &table_k},
                             {"key_mask", &key_mask},
                             {"bias", &bias},
                             {"mask", &score_mask},
                             {"block_mask", &block_mask},
                             {"alibi", &alibi},
                             {"sinks", &sinks},
                             {"dlse", &dlse},
                             {"dbias", &dbias},
                             {"dsinks", &dsinks},
                             {"rng", &rng_words},
                             {"forward-workspace", &forward_workspace},
                             {"backward-workspace", &backward_workspace}});
}

}  // namespace fastattn::test::attention
