#include "transducer/case.h"

namespace fastattn::test::transducer {

int64_t Utterances::nodes() const {
  int64_t count = 0;
  for (int b = 0; b < size(); ++b) {
    count += std::clamp(frames[b], 0, frame_extent) *
             std::clamp<int64_t>(int64_t{labels[b]} + 1, 0, row_extent);
  }
  return count;
}

Utterances utterances(const Lengths& frames, const Lengths& labels, int margin) {
  if (frames.empty()) return {{}, {}, margin, 1 + margin};
  return {frames, labels, std::ranges::max(frames) + margin, std::ranges::max(labels) + 1 + margin};
}

Shape Case::node_shape(int64_t columns) const {
  if (packed) return {batch.nodes() + slack, columns};
  return {batch.size(), batch.frame_extent, batch.row_extent, columns};
}

std::string Case::describe() const {
  const auto list = [](const Lengths& lengths) {
    if (lengths.size() > 12) return text('[', lengths.size(), " lengths]");
    return shape_text({lengths.begin(), lengths.end()});
  };
  constexpr std::array kOperations{"joint ", "loss ", "fused "};
  constexpr std::array kActivationNames{" linear", " relu", " tanh", " sigmoid"};
  std::string words =
      text(kOperations.at(static_cast<int>(operation)), type_name(dtype), " T=", batch.frame_extent,
           list(batch.frames), " U=", batch.row_extent - 1, list(batch.labels));
  if (has_joint()) words += text(" H=", features, kActivationNames.at(activation));
  if (has_loss()) words += text(" V=", classes, " blank=", blank);
  if (is_tdt()) words += text(" durations=", shape_text({durations.begin(), durations.end()}));
  const auto flag = [&](bool set, const char* name) {
    if (set) words += text(' ', name);
  };
  const auto number = [&](const char* name, double value, double usual = 0) {
    if (value != usual) words += text(' ', name, '=', value);
  };
  flag(packed, "packed");
  number("slack", slack);
  number("max_nodes", max_nodes());
  number("p", dropout_p);
  number("fill", fill);
  flag(mask_out, "mask-out");
  flag(mask_in, "mask-in");
  flag(!omit_sides, "sides");
  flag(log_probabilities, "log-probabilities");
  number("sigma", sigma);
  number("fastemit", fastemit);
  number("clamp", clamp);
  flag(!dcosts, "no-dcosts");
  flag(in_place, "in-place");
  number("spare-labels", spare_labels);
  flag(!bias, "no-bias");
  flag(!dweight, "no-dweight");
  flag(!dbias, "no-dbias");
  flag(float_gradients, "fp32-gradients");
  flag(deterministic, "deterministic");
  flag(transposed, "transposed");
  number("deviation", deviation, 1);
  number("shift", shift);
  number("sharpness", sharpness);
  number("offset", offset);
  flag(infinities, "infinities");
  number("blocked", blocked, -1);
  number("poisoned", poisoned, -1);
  if (bad_label) words += text(" bad-label=", *bad_label);
  number("most-error", most_error, kInfinity);
  flag(!backward, "no-backward");
  flag(twice, "twice");
  number("storage", static_cast<int>(storage));
  flag(rng_pointers, "rng-pointers");
  flag(pooled, "pooled");
  return text(words, " seed=", seed);
}

// A faulty utterance keeps the packed rows of its lengths, cut to their limits, as far as they fit.
std::vector<Place> place(const Case& c) {
  const Utterances& batch = c.batch;
  const int64_t packed_rows = c.node_shape(1)[0];
  int64_t capacity = int64_t{batch.size()} * batch.frame_extent * batch.row_extent;
  int64_t most_frames = batch.frame_extent, most_rows = batch.row_extent;
  if (c.has_loss()) most_rows = std::min<int64_t>(most_rows, c.label_columns() + 1);
  if (c.packed && c.operation == Operation::kLoss) {  // which knows neither T nor G
    capacity = most_frames = packed_rows;
    most_rows = c.label_columns() + 1;
  }
  if (c.packed) capacity = std::min(capacity, packed_rows);
  if (c.max_nodes() > 0) capacity = std::min(capacity, c.max_nodes());

  std::vector<Place> places;
  int64_t before = 0, start = 0;
  for (int b = 0; b < batch.size(); ++b) {
    const int64_t asked_rows = int64_t{batch.labels[b]} + 1;
    const int frames = std::clamp<int64_t>(batch.frames[b], 0, most_frames);
    const int rows = std::clamp<int64_t>(asked_rows, c.has_loss() ? 1 : 0, most_rows);
    const int64_t nodes = int64_t{frames} * rows, first = std::min(before, capacity);
    before += nodes;
    const bool faulty = frames != batch.frames[b] || rows != asked_rows ||
                        (c.bad_label && b == 1) || (nodes > 0 && before > capacity);
    places.push_back({first, std::min(before, capacity) - first, start, faulty ? 0 : frames,
                      faulty ? 0 : rows, faulty});
    if (!faulty) start += nodes;
  }
  return places;
}

Values spread(const Case& c, const Values& rows, int64_t width, double outside, double faulty) {
  Values tensor(element_count(c.node_shape(width)), outside);
  const int64_t padded_rows = int64_t{c.batch.frame_extent} * c.batch.row_extent;
  int64_t b = 0;
  for (const Place& at : place(c)) {
    double* own = tensor.data() + (c.packed ? at.first : b++ * padded_rows) * width;
    if (at.faulty) std::fill_n(own, (c.packed ? at.owned : padded_rows) * width, faulty);
    for (int64_t t = 0; t < at.frames; ++t) {
      std::copy_n(rows.data() + (at.start + t * at.rows) * width, at.rows * width,
                  own + t * (c.packed ? at.rows : c.batch.row_extent) * width);
    }
  }
  return tensor;
}

}  // namespace fastattn::test::transducer
