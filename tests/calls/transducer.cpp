// Calls of transducer.h.
#include <fastattn/transducer.h>

#include "calls/catalogue.h"

namespace fastattn::test::calls {
namespace {

// `rows` counts labels where there is a loss, which adds a predictor row to each utterance.
struct Utterances {
  Tokens frames, rows;
  int extra_row;
  int64_t nodes = 0;

  Utterances(Draw& d, bool with_loss, int most_rows) : extra_row(with_loss ? 1 : 0) {
    const int batch = d.count(3);
    frames = d.tokens("frame_lengths", false, true, batch, 34);
    rows = d.tokens("row_lengths", false, true, batch, most_rows);
    for (int b = 0; b < batch; ++b) nodes += frames.counts[b] * (rows.counts[b] + extra_row);
  }

  [[nodiscard]] Extents of_frames(int width) const { return {frames.batch, frames.extent, width}; }
  [[nodiscard]] Extents of_rows(int width) const {
    return {rows.batch, rows.extent + extra_row, width};
  }
  // Padded or packed.
  Extents of_nodes(Draw& d, int width) const {
    if (d.chance(0.5)) return {nodes + d.pick({0, 0, 3}), width};
    return {frames.batch, frames.extent, rows.extent + extra_row, width};
  }
  int64_t max_nodes(Draw& d) const { return d.chance(0.4) ? nodes + d.between(0, 2) : 0; }
  // The nodes on one path through the lattice.
  [[nodiscard]] double path() const { return static_cast<double>(frames.extent + rows.extent + 1); }

  fastattn_tensor labels(Draw& d, int classes) const {
    Values values(rows.batch * rows.extent);
    for (double& label : values) label = d.random().between(0, classes - 1);
    return d.indices("labels", {rows.batch, rows.extent}, values, classes);
  }
};

void draw_plan(Draw& d, fastattn_dtype dtype, fastattn_activation activation, bool logarithms) {
  d.plan<fastattn_transducer_plan_create>(
      fastattn_transducer_desc{0, dtype, activation, logarithms});
}

fastattn_activation draw_activation(Draw& d) {
  return d.between(FASTATTN_ACTIVATION_NONE, FASTATTN_ACTIVATION_SIGMOID);
}

const fastattn_transducer_joint_forward_args& draw_joint(Draw& d, fastattn_activation activation) {
  const fastattn_dtype dtype = d.chance(0.1) ? kDouble : d.type();
  draw_plan(d, dtype, activation, d.chance(0.1));
  const Utterances batch(d, false, 10);
  const int features = d.width(136);
  const Extents nodes = batch.of_nodes(d, features);
  const auto& args = d.keep(fastattn_transducer_joint_forward_args{
      0, d.input("f", dtype, batch.of_frames(features)),
      d.input("g", dtype, batch.of_rows(features)), batch.frames.lengths, batch.rows.lengths,
      d.output("out", dtype, nodes),
      d.chance(0.4) ? d.output("mask", d.byte_type(), nodes) : kAbsent, batch.max_nodes(d),
      d.pick({0.0, -1.0, -kInfinity}), d.dropout(), d.rng()});
  d.step(FASTATTN_STEP(transducer_joint_forward, args));
  return args;
}

void joint_forward(Draw& d) { draw_joint(d, draw_activation(d)); }

void joint_backward(Draw& d) {
  const fastattn_activation activation = draw_activation(d);
  const auto& first = draw_joint(d, activation);
  const fastattn_dtype dtype = first.f.dtype;
  const fastattn_tensor mask = d.chance(0.7) ? first.mask : kAbsent;
  const bool linear = activation == FASTATTN_ACTIVATION_NONE ||
                      (activation == FASTATTN_ACTIVATION_RELU && mask.dtype != 0);
  const bool with_inputs = !linear || d.chance(0.5);
  const auto sum_over = [](const fastattn_tensor& other) {
    return Tolerance{3, 128, std::sqrt(other.shape[1] + 1)};
  };
  const auto& args = d.keep(fastattn_transducer_joint_backward_args{
      0, with_inputs ? first.f : kAbsent, with_inputs ? first.g : kAbsent, first.f_lengths,
      first.g_lengths, d.input("dout", dtype, shape_of(first.out)), mask,
      d.output("df", dtype, shape_of(first.f), sum_over(first.g)),
      d.output("dg", dtype, shape_of(first.g), sum_over(first.f)), first.max_nodes, first.dropout_p,
      first.rng});
  d.step(FASTATTN_STEP(transducer_joint_backward, args));
}

// The lattice sums logarithms in float32, and their absolute error becomes a relative one.
constexpr double kLatticeUlps = 4096;

template <class Args>
void draw_gradient_options(Draw& d, const fastattn_tensor& costs, Args& args) {
  if (d.chance(0.5)) args.dcosts = d.input("dcosts", kFloat, shape_of(costs), normal(0.3, 1));
  if (d.chance(0.3)) args.fastemit = 0.1;
  if (d.chance(0.2)) args.clamp = 0.5;
}

// The structs and steps of a loss.
#define FASTATTN_LOSS(Name, name)                                             \
  struct Name {                                                               \
    using Forward = fastattn_transducer_##name##_forward_args;                \
    using Backward = fastattn_transducer_##name##_backward_args;              \
    static void step(Draw& d, const Forward& args, bool saving) {             \
      d.step(saving ? FASTATTN_SAVING_STEP(transducer_##name##_forward, args) \
                    : FASTATTN_STEP(transducer_##name##_forward, args));      \
    }                                                                         \
    static void step(Draw& d, const Backward& args) {                         \
      d.step(FASTATTN_STEP(transducer_##name##_backward, args));              \
    }                                                                         \
  }
FASTATTN_LOSS(Rnnt, loss);
FASTATTN_LOSS(Tdt, tdt_loss);
FASTATTN_LOSS(FusedRnnt, joint_loss);
FASTATTN_LOSS(FusedTdt, tdt_joint_loss);
#undef FASTATTN_LOSS

// Returns their count, which for RNN-T is 0.
template <class Args>
int draw_durations(Draw& d, Args& args) {
  if constexpr (requires { args.sigma; }) {
    const int count = d.chance(0.8) ? d.between(1, 5) : d.between(6, FASTATTN_MAX_DURATIONS);
    const int first = count == 1 ? d.between(1, 2) : d.pick({0, 0, 1});
    const int stride = count <= 5 ? d.pick({1, 1, 3}) : 1, turn = d.between(0, count - 1);
    for (int j = 0; j < count; ++j) args.durations[(j + turn) % count] = first + stride * j;
    args.durations_count = count;
    args.sigma = d.pick({0.0, 0.05});
    return count;
  }
  return 0;
}

template <class Loss>
const auto& draw_loss(Draw& d, bool saving) {
  const fastattn_dtype dtype = d.type();
  const bool logarithms = d.chance(0.25);
  draw_plan(d, dtype, draw_activation(d), logarithms);
  const int classes = d.chance(0.4) ? d.width(256) : d.length(150) + 1;
  const Utterances batch(d, true, classes > 16 ? 8 : 70);
  typename Loss::Forward args{};
  const int width = classes + draw_durations(d, args);
  args.logits = d.input("logits", dtype, batch.of_nodes(d, width), normal(1, logarithms ? -4 : 0));
  args.labels = batch.labels(d, classes);
  args.frame_lengths = batch.frames.lengths, args.label_lengths = batch.rows.lengths;
  args.costs = d.output("costs", kFloat, {batch.frames.batch}, {0, 128, batch.path()});
  args.blank = d.between(0, classes - 1);
  args.max_nodes = batch.max_nodes(d);
  const auto& kept = d.keep(args);
  Loss::step(d, kept, saving);
  return kept;
}

template <class Loss>
void loss_forward(Draw& d) {
  draw_loss<Loss>(d, d.chance(0.5));
}

template <class Loss>
void loss_backward(Draw& d) {
  const auto& first = draw_loss<Loss>(d, true);
  auto& args = d.keep(typename Loss::Backward{
      .forward = &first,
      .dlogits = d.output_or_in_place("dlogits", first.logits, {2, kLatticeUlps})});
  draw_gradient_options(d, first.costs, args);
  Loss::step(d, args);
}

template <class Loss>
const auto& draw_fused(Draw& d, bool saving) {
  const fastattn_dtype dtype = d.type();
  draw_plan(d, dtype, draw_activation(d), false);
  const int features = d.width(192), classes = d.length(280) + 1;
  const Utterances batch(d, true, 8);
  typename Loss::Forward args{};
  const int width = classes + draw_durations(d, args);
  args.f = d.input("f", dtype, batch.of_frames(features));
  args.g = d.input("g", dtype, batch.of_rows(features));
  args.weight = d.input("weight", dtype, {width, features}, normal(0.4 / std::sqrt(features)));
  args.bias = d.chance(0.6) ? d.input("bias", dtype, {width}, normal(0.5)) : kAbsent;
  args.labels = batch.labels(d, classes);
  args.frame_lengths = batch.frames.lengths, args.label_lengths = batch.rows.lengths;
  args.costs = d.output("costs", kFloat, {batch.frames.batch}, {1, 128, 2 * batch.path(), dtype});
  args.blank = d.between(0, classes - 1);
  args.max_nodes = batch.max_nodes(d);
  args.dropout_p = d.dropout();
  args.rng = d.rng();
  const auto& kept = d.keep(args);
  Loss::step(d, kept, saving);
  return kept;
}

template <class Loss>
void joint_loss_forward(Draw& d) {
  draw_fused<Loss>(d, d.chance(0.5));
}

template <class Loss>
void joint_loss_backward(Draw& d) {
  const auto& first = draw_fused<Loss>(d, true);
  const fastattn_dtype dtype = first.f.dtype;
  // The rounding of every logit on a path moves its posterior.
  const double path = std::sqrt(first.f.shape[1] + first.g.shape[1]);
  const Tolerance of_sides{8, kLatticeUlps, path / std::sqrt(first.f.shape[2]), dtype};
  const Tolerance of_weights{8, kLatticeUlps, path, dtype};
  const Extents weights = shape_of(first.weight);
  auto& args = d.keep(typename Loss::Backward{
      .forward = &first,
      .df = d.output("df", dtype, shape_of(first.f), of_sides),
      .dg = d.output("dg", dtype, shape_of(first.g), of_sides),
      .dweight =
          d.chance(0.8) ? d.output("dweight", d.or_float(dtype), weights, of_weights) : kAbsent,
      .dbias = d.chance(0.6) ? d.output("dbias", d.or_float(dtype), {weights[0]}, of_weights)
                             : kAbsent});
  draw_gradient_options(d, first.costs, args);
  if constexpr (requires { args.deterministic; }) args.deterministic = d.chance(0.25) ? 1 : 0;
  Loss::step(d, args);
}

}  // namespace

Entries transducer_entries() {
  return {{"transducer_joint_forward", joint_forward},
          {"transducer_joint_backward", joint_backward},
          {"transducer_loss_forward", loss_forward<Rnnt>},
          {"transducer_loss_backward", loss_backward<Rnnt>},
          {"transducer_joint_loss_forward", joint_loss_forward<FusedRnnt>},
          {"transducer_joint_loss_backward", joint_loss_backward<FusedRnnt>},
          {"transducer_tdt_loss_forward", loss_forward<Tdt>},
          {"transducer_tdt_loss_backward", loss_backward<Tdt>},
          {"transducer_tdt_joint_loss_forward", joint_loss_forward<FusedTdt>},
          {"transducer_tdt_joint_loss_backward", joint_loss_backward<FusedTdt>}};
}

}  // namespace fastattn::test::calls
