// Calls of attention.h, but for those in cache.cpp.
#include <fastattn/attention.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

using Forward = fastattn_attention_forward_args;
using Merge = fastattn_attention_merge_args;

struct Heads {
  fastattn_dtype dtype;
  int dim, value_dim, keys, queries;
};

Heads draw_plan(Draw& d) {
  const auto width = [&](int most) {
    return d.chance(0.1) && !d.tiny() ? d.pick({most, 512, d.width(most - 256) + 256})
                                      : d.width(256);
  };
  Heads heads{d.type(), width(576), 0, d.count(2)};
  const int given = heads.dim > 512 || d.chance(0.3) ? width(512) : 0;
  heads.value_dim = given > 0 ? given : heads.dim;
  heads.queries = heads.keys * (d.chance(0.4) ? d.count(heads.keys > 1 ? 2 : 5) : 1);
  d.plan<fastattn_attention_plan_create>(
      fastattn_attention_desc{0, heads.dtype, heads.dim, d.chance(0.4),
                              d.chance(0.25) ? FASTATTN_DIAGONAL_START : 0, given});
  return heads;
}

// A batch is usually short, so that its cost is bounded, or else has one long sequence.
int longest_for(int batch, const Heads& heads) {
  const int dim = std::max(heads.dim, heads.value_dim);
  return batch * heads.queries * dim <= 128 ? 600 : dim <= 128 ? 160 : 80;
}

int64_t draw_bound(Draw& d, const Tokens& axis) {
  const bool has_table = axis.ragged || axis.lengths.dtype != FASTATTN_DTYPE_ABSENT;
  return has_table && d.chance(0.4) ? axis.longest + d.between(0, 1) : 0;
}

// What forward and paged share. Half the calls have no rare option, which suits the most kernels.
template <class Args>
void draw_queries(Draw& d, const Heads& heads, const Tokens& queries, double rare, Args& args) {
  args.q = d.input("q", heads.dtype, queries.rows(heads.queries, heads.dim));
  args.out =
      d.output("out", heads.dtype, queries.rows(heads.queries, heads.value_dim), kAttentionOut);
  args.offsets_q = queries.offsets;
  args.lengths_q = queries.lengths;
  args.max_seqlen_q = draw_bound(d, queries);
  const Scale scale = d.scale(1 / std::sqrt(heads.dim));
  args.has_scale = scale.given;
  args.scale = scale.value;
  if (d.chance(0.25)) {
    args.has_window = 1;
    args.window_left = d.length(150) - 1;
    args.window_right = d.length(70) - 1;
  }
  if (d.chance(rare)) args.softcap = d.pick({1.0, 5.0});
  if (d.chance(rare)) {
    const Extents slopes = d.chance(0.5)
                               ? Extents{heads.queries}
                               : Extents{d.chance(0.3) ? 1 : queries.batch, heads.queries};
    args.alibi = d.input("alibi", kFloat, slopes, normal(0.005, 0.02));
  }
  if (d.chance(rare)) args.sinks = d.input("sinks", kFloat, {heads.queries}, with_holes(normal()));
}

// For a mask whose last two axes are `rows` and `columns`: each tile of 128 is wholly `hidden`,
// wholly `visible`, or a scatter of both.
Source in_tiles(Draw& d, int64_t rows, int64_t columns, double visible, double hidden) {
  return [=, salt = d.random().bits(), index = int64_t{0}](Random& random) mutable {
    const int64_t row = index / columns, column = index % columns;
    ++index;
    Random tile(salt + (row / rows << 32) + (row % rows / 128 << 16) + column / 128);
    return random.chance(tile.pick({0.0, 0.0, 1.0, 1.0, 0.7})) ? visible : hidden;
  };
}

void draw_block_mask(Draw& d, const Extents& scores, Forward& args) {
  const auto size = [&] {
    return d.tiny() ? d.between(0, 3) : d.pick({0, 1, 7, 16, 48, 64, 64, 128, 192});
  };
  const auto blocks = [](int64_t length, int64_t given) {
    const int64_t step = given == 0 ? 128 : given;
    return (length + step - 1) / step;
  };
  args.block_size_q = size();
  args.block_size_k = d.chance(0.5) ? args.block_size_q : size();
  Extents shape = d.broadcast({scores[0], scores[1]});
  shape.push_back(blocks(scores[2], args.block_size_q));
  shape.push_back(blocks(scores[3], args.block_size_k));
  args.block_mask = d.input("block_mask", d.byte_type(), shape, flags(0.6));
}

// Returns the queries for each key of the sequence that has the most.
double draw_forward(Draw& d, bool with_lse, Forward& args) {
  const Heads heads = draw_plan(d);
  const bool ragged = d.chance(0.45);
  const int batch = d.count(3), most = longest_for(batch, heads);
  const bool decodes = d.chance(0.25);
  const Tokens queries = d.tokens("table_q", ragged, d.chance(0.4), batch, decodes ? 5 : most);
  const Tokens keys = d.tokens("table_k", ragged, d.chance(0.4), batch, decodes ? 900 : most);
  const double rare = d.pick({0.0, 0.25});
  draw_queries(d, heads, queries, rare, args);
  args.k = d.input("k", heads.dtype, keys.rows(heads.keys, heads.dim));
  args.v = d.input("v", heads.dtype, keys.rows(heads.keys, heads.value_dim));
  if (with_lse) args.lse = d.output("lse", kFloat, queries.per_row(heads.queries), kAttentionLse);
  args.offsets_k = keys.offsets;
  args.lengths_k = keys.lengths;
  args.max_seqlen_k = draw_bound(d, keys);
  if (d.chance(0.2)) {
    const Extents shape =
        ragged ? Extents{keys.extent} : Extents{d.chance(0.3) ? 1 : batch, keys.extent};
    const Source source = d.chance(0.5) ? in_tiles(d, 1, keys.extent, 1, 0) : flags(0.8);
    args.key_mask = d.input("key_mask", d.byte_type(), shape, source);
  }
  const Extents scores{batch, heads.queries, ragged ? queries.longest : queries.extent,
                       ragged ? keys.longest : keys.extent};
  if (d.chance(0.25)) {
    const fastattn_dtype dtype = d.or_float(heads.dtype);
    const Extents shape = d.broadcast(scores);
    const Source source =
        d.chance(0.4) ? in_tiles(d, shape[2], shape[3], 0, -kInfinity) : with_holes(normal());
    args.bias = d.input("bias", dtype, shape, source);
  }
  if (d.chance(0.2)) {
    const fastattn_dtype dtype = d.byte_type();
    const Extents shape = d.broadcast(scores);
    const Source source = d.chance(0.5) ? in_tiles(d, shape[2], shape[3], 1, 0) : flags(0.8);
    args.mask = d.input("mask", dtype, shape, source);
  }
  if (d.chance(0.2)) draw_block_mask(d, scores, args);
  args.dropout_p = d.dropout();
  args.rng = d.rng();
  d.step(FASTATTN_STEP(attention_forward, args));

  double sharing = 1;
  for (int b = 0; b < batch; ++b) {
    if (keys.counts[b] == 0 || heads.keys == 0) continue;
    const auto rows = static_cast<double>(queries.counts[b] * heads.queries);
    sharing = std::max(sharing, rows / static_cast<double>(keys.counts[b] * heads.keys));
  }
  return sharing;
}

void forward(Draw& d) { draw_forward(d, d.chance(0.7), d.keep(Forward{})); }

void backward(Draw& d) {
  Forward& first = d.keep(Forward{});
  const double sharing = draw_forward(d, true, first);
  const fastattn_dtype dtype = first.q.dtype;
  // The scale makes up for the Dv terms of dP only as far as D goes.
  const double excess = std::max(
      static_cast<double>(shape_of(first.v).back()) / static_cast<double>(shape_of(first.k).back()),
      1.0);
  auto& args = d.keep(fastattn_attention_backward_args{
      .forward = &first,
      .dout = d.input("dout", dtype, shape_of(first.out)),
      .dq = d.output("dq", dtype, shape_of(first.q), attention_gradient(dtype, excess)),
      .dk = d.output("dk", dtype, shape_of(first.k), attention_gradient(dtype, sharing * excess)),
      .dv = d.output("dv", dtype, shape_of(first.v), attention_gradient(dtype, sharing)),
      .deterministic = d.chance(0.25)});
  if (d.chance(0.2)) args.dlse = d.input("dlse", kFloat, shape_of(first.lse));
  // Each row gives a sum the error of its delta, which has Dv terms.
  const auto summed_over_rows = [&](int64_t sums) {
    return attention_gradient(dtype, static_cast<double>(count_elements(first.out)) /
                                         std::max(static_cast<double>(sums), 1.0));
  };
  if (first.bias.dtype != FASTATTN_DTYPE_ABSENT && d.chance(0.6)) {
    const Extents shape = shape_of(first.bias);
    args.dbias = d.output("dbias", d.or_float(dtype), shape,
                          summed_over_rows(shape[0] * shape[1] * shape[2]));
  }
  if (first.sinks.dtype != FASTATTN_DTYPE_ABSENT && d.chance(0.7)) {
    args.dsinks =
        d.output("dsinks", kFloat, shape_of(first.sinks), summed_over_rows(first.sinks.shape[0]));
  }
  d.step(FASTATTN_STEP(attention_backward, args));
}

void draw_caches(Draw& d, const Heads& heads, int pages, int page_size,
                 fastattn_attention_paged_args& args) {
  const fastattn_dtype dtype = d.chance(0.3) ? kFloat8 : heads.dtype;
  args.k_cache = d.input("k_cache", dtype, {pages, page_size, heads.keys, heads.dim});
  if (heads.value_dim <= heads.dim && d.chance(0.25)) {
    args.v_cache = args.k_cache;
    args.v_cache.shape[3] = heads.value_dim;
  } else {
    args.v_cache = d.input("v_cache", dtype, {pages, page_size, heads.keys, heads.value_dim});
  }
  const auto scale = [&](const char* name) {
    if (dtype != kFloat8 || d.chance(0.3)) return kAbsent;
    return d.input(name, kFloat, {d.chance(0.5) ? 1 : heads.keys}, normal(0.2, 0.8));
  };
  args.k_scale = scale("k_scale");
  args.v_scale = scale("v_scale");
}

void paged(Draw& d) {
  const Heads heads = draw_plan(d);
  const int batch = d.count(5);
  const bool ragged = d.chance(0.5), with_lengths = d.chance(0.3);
  const Tokens queries = d.tokens("table_q", ragged, with_lengths, batch, d.pick({1, 4, 140}));
  const int page_size = d.chance(0.6) && !d.tiny() ? 8 << d.between(0, 4) : d.length(20) + 1;
  const int pages = d.length(300 / page_size + 1);
  const int room = pages > 0 ? d.length(700 / page_size + 1) : 0;
  auto& args = d.keep(fastattn_attention_paged_args{});
  draw_queries(d, heads, queries, d.pick({0.0, 0.3}), args);
  draw_caches(d, heads, pages, page_size, args);
  if (d.chance(0.25)) {
    const int64_t most =
        (ragged || with_lengths ? queries.longest : queries.extent) + d.between(0, 2);
    args.mask = d.input("mask", d.byte_type(), {d.chance(0.3) ? 1 : batch, most, most}, flags(0.6));
  }
  args.batch_invariant = d.chance(0.25) ? 1 : 0;
  if (d.chance(0.5)) {
    args.lse = d.output("lse", kFloat, queries.per_row(heads.queries), kAttentionLse);
  }
  Values lengths, table;
  for (int b = 0; b < batch; ++b) {
    lengths.push_back(d.between(0, room * page_size));
    for (int entry = 0; entry < room; ++entry) {
      table.push_back(entry * page_size < lengths.back() ? d.random().between(0, pages - 1) : -1);
    }
  }
  args.page_table = d.indices("page_table", {batch, room}, table, pages);
  args.lengths_k = d.indices("lengths_k", {batch}, lengths, room * page_size + 1);
  if (batch > 0 && d.chance(0.3)) args.max_seqlen_k = std::lround(std::ranges::max(lengths));
  d.step(FASTATTN_STEP(attention_paged, args));
}

Merge& draw_parts(Draw& d) {
  const Heads heads = draw_plan(d);
  const Tokens rows{d.chance(0.5), d.count(3), d.length(70)};
  const Extents shape = rows.rows(heads.queries, heads.value_dim);
  const Source lse = with_holes(normal(2));
  return d.keep(Merge{.out_a = d.input("out_a", d.type(), shape),
                      .lse_a = d.input("lse_a", kFloat, rows.per_row(heads.queries), lse),
                      .out_b = d.input("out_b", d.type(), shape),
                      .lse_b = d.input("lse_b", kFloat, rows.per_row(heads.queries), lse)});
}

void merge(Draw& d) {
  Merge& args = draw_parts(d);
  args.out = d.chance(0.5) ? d.output_or_in_place("out", args.out_a)
                           : d.output("out", d.type(), shape_of(args.out_a));
  if (d.chance(0.7)) args.lse = d.output_or_in_place("lse", args.lse_a);
  d.step(FASTATTN_STEP(attention_merge, args));
}

void merge_backward(Draw& d) {
  const Merge& first = draw_parts(d);
  const Extents shape = shape_of(first.out_a), rows = shape_of(first.lse_a);
  const auto& args = d.keep(fastattn_attention_merge_backward_args{
      .forward = &first,
      .dout = d.input("dout", d.type(), shape),
      .dlse = d.chance(0.5) ? d.input("dlse", kFloat, rows) : kAbsent,
      .dout_a = d.output("dout_a", first.out_a.dtype, shape),
      .dlse_a = d.output("dlse_a", kFloat, rows, product_of(4 * shape.back())),
      .dout_b = d.output("dout_b", first.out_b.dtype, shape),
      .dlse_b = d.output("dlse_b", kFloat, rows, product_of(4 * shape.back()))});
  d.step(FASTATTN_STEP(attention_merge_backward, args));
}

void dropout_mask(Draw& d) {
  const Extents shape{d.count(3), draw_plan(d).queries, d.length(70), d.length(140)};
  const auto& args = d.keep(fastattn_attention_dropout_mask_args{
      0, d.output("mask", d.byte_type(), shape), d.pick({0.0, 0.001, 0.3, 0.9, 1.0}), d.rng()});
  d.step({"attention_dropout_mask", &args,
          [](fastattn_plan plan, fastattn_stream stream, AnyStruct any) {
            return fastattn_attention_dropout_mask(plan, stream, any);
          }});
}

}  // namespace

Entries attention_entries() {
  return {{"attention_forward", forward},
          {"attention_backward", backward},
          {"attention_paged", paged},
          {"attention_merge", merge},
          {"attention_merge_backward", merge_backward},
          {"attention_dropout_mask", dropout_mask}};
}

}  // namespace fastattn::test::calls
