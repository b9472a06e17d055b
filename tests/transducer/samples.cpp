#include "transducer/samples.h"

#include "support/cases.h"

namespace fastattn::test::transducer {

using enum Operation;

Cases padded_and_packed(Cases cases) {
  for (size_t i = 0, count = cases.size(); i < count; ++i) {
    cases.push_back(cases[i]);
    cases.back().packed = true;
  }
  return cases;
}

Cases in_every_storage(Case c) {
  Cases cases;
  for (int storage = 0; storage < kStorages; ++storage) {
    c.storage = static_cast<Storage>(storage);
    const int turns = c.storage == Storage::kOneShifted ? 8 : 1;
    for (int turn = 0; turn < turns; ++turn, ++c.seed) cases.push_back(c);
  }
  return cases;
}

Cases at_large_offsets(Case c) {
  Cases cases;
  for (const double offset : {-1e4, 6e4, -1e6, -1e9, 1e9, -1e15, -1e29, -3.3e38, 3.3e38}) {
    c.offset = offset;
    for (const fastattn_dtype dtype : {kHalf, kBfloat, kFloat}) {
      c.dtype = dtype;
      if (dtype != kHalf || std::abs(offset) <= 6e4) cases.push_back(c);
    }
  }
  return cases;
}

Utterances draw_batch(Random& random, int size, int most_frames, int most_labels) {
  Lengths frames(size), labels(size);
  for (int& length : frames) length = draw_length(random, most_frames);
  for (int& length : labels) length = draw_length(random, most_labels);
  return utterances(frames, labels, random.pick({0, 0, 2}));
}

Cases empty_cases() {
  return {
      {.batch = utterances({}, {})},         {.batch = utterances({}, {}, 3), .slack = 2},
      {.batch = utterances({0, 0}, {0, 2})}, {.batch = utterances({0, 0}, {1, 0}, 2), .slack = 3},
      {.batch = utterances({4, 1}, {0, 0})}, {.batch = kUneven, .features = 0}};
}

Cases faulty_cases(Operation operation) {
  const Case sound{.batch = utterances({5, 4, 0, 6, 3}, {2, 3, 1, 4, 1}),
                   .slack = 9,
                   .fill = -1,
                   .mask_out = true};
  Cases cases;
  const auto add = [&]() -> Case& { return cases.emplace_back(sound); };
  // A packed loss has no T, so 7 frames only push the last utterance out, or are sound.
  for (const int frames : {-1, 7, INT32_MAX, INT32_MIN}) add().batch.frames[1] = frames;
  for (const int labels : {-2, 5, INT32_MAX, INT32_MIN}) add().batch.labels[1] = labels;
  for (const int bound : {-1, -6, -7, -66}) add().bound = bound;
  if (operation != kJoint) {
    for (const int label : {-1, sound.classes, INT32_MAX, INT32_MIN}) add().bad_label = label;
    add().batch.labels[1] = -1;
    add().spare_labels = -1;
    add().batch = utterances({1, 2, 3}, {2, 300, 1});
    cases.back().bad_label = sound.classes;
  }
  if (operation == kFused) return in_alternate_types(cases);
  cases = padded_and_packed(cases);
  for (const int slack : {-1, -6, -40, -67}) {
    add().packed = true;
    cases.back().slack = slack;
  }
  return in_alternate_types(cases);
}

Case draw_case(Operation operation, uint64_t seed) {
  Random random(seed);
  Case c{.operation = operation, .seed = seed};
  c.dtype = random.pick({kHalf, kBfloat, kFloat, c.has_loss() ? kHalf : kDouble});
  c.batch = draw_batch(random, random.between(1, 4), 34, 7);
  c.packed = !c.is_fused() && random.chance(0.5);
  c.slack = c.packed ? random.pick({0, 0, 5}) : 0;
  if (random.chance(0.4)) c.bound = random.pick({0, 1, 300});
  if (random.chance(0.4)) c.storage = static_cast<Storage>(random.between(0, kStorages - 1));
  c.pooled = random.chance(c.is_fused() ? 0.7 : 0.3);
  if (c.has_joint()) {
    c.features = random.chance(0.7) ? 8 * random.between(1, 10) : random.between(1, 40);
    c.activation = random.between(kLinear, kSigmoid);
    c.dropout_p = random.pick({0.0, 0.0, 0.5, c.dtype == kDouble ? 0.75 : 0.1});
    c.rng_pointers = random.chance(0.3);
  }
  if (c.has_loss()) {
    c.classes = random.between(1, random.pick({9, 40, 140}));
    c.blank = random.between(0, c.classes - 1);
    c.fastemit = random.pick({0.0, 0.0, 0.3});
    c.clamp = random.pick({0.0, 0.0, 0.1});
    c.dcosts = random.chance(0.7);
    c.spare_labels = random.pick({0, 0, 3});
    c.infinities = random.chance(0.15);
  }
  if (c.is_fused()) {
    for (bool* flag : {&c.bias, &c.dweight, &c.dbias}) *flag = random.chance(0.8);
    c.float_gradients = random.chance(0.4);
    c.transposed = random.chance(0.4);
    c.deterministic = c.twice = random.chance(0.3);
  } else if (c.has_loss()) {
    c.log_probabilities = random.chance(0.3);
    c.in_place = random.chance(0.3);
    c.deviation = random.pick({1, 3});
  } else {
    c.fill = random.pick({0, -1});
    for (bool* flag : {&c.mask_out, &c.mask_in, &c.omit_sides}) *flag = random.chance(0.4);
  }
  return c;
}

Case many_utterances(int size) {
  Random random(1);
  return {.batch = draw_batch(random, size, 2, 1), .classes = 2, .pooled = true};
}

}  // namespace fastattn::test::transducer
