// Shapes, strides and options drawn at random. A failing case's seed draws it again.
#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionProperty = BackendTest;
FASTATTN_TEST_ON(AttentionProperty, kEveryBackend);

Batch draw_batch(Random& random, int longest) {
  const int size = random.between(1, longest > 200 ? 2 : 4);
  Lengths queries, keys;
  for (int b = 0; b < size; ++b) {
    queries.push_back(draw_length(random, longest));
    keys.push_back(random.chance(0.3) ? queries.back() : draw_length(random, longest));
  }
  if (random.chance(0.5)) return ragged(queries, keys, random.pick({0, 0, 1, 5}));
  Batch batch = padded(size, std::ranges::max(queries), std::ranges::max(keys));
  for (const auto& [axis, lengths] : {std::pair{&batch.queries, queries}, {&batch.keys, keys}}) {
    if (random.chance(0.5)) *axis = {axis->extent + random.pick({0, 3}), lengths};
  }
  return batch;
}

// A wide head gets few scores, which keeps the oracle quick.
void draw_value_dim(Case& c) {
  Random random(~c.seed);
  if (random.chance(0.25))
    c.value_dim = random.chance(0.9) ? 8 * random.between(1, 32) : random.between(1, 256);
  if (element_count(c.score_shape()) > 60000 || !random.chance(0.15)) return;
  c.head_dim = random.pick({512, 576, 8 * random.between(1, 72), random.between(257, 576)});
  c.value_dim = random.pick({512, 8 * random.between(1, 64), 8 * random.between(33, 64)});
}

Case draw_case(uint64_t seed) {
  Random random(seed);
  Case c{.seed = seed};
  c.dtype = random.pick({kHalf, kBfloat, kHalf, kBfloat, kFloat});
  const int widest = random.pick({64, 128, 128, 256});
  c.head_dim = random.chance(0.9) ? 8 * random.between(1, widest / 8) : random.between(1, widest);
  c.group = random.pick({1, 1, 2, 3});
  c.heads = c.group * random.between(1, 2);
  c.batch = draw_batch(random, random.pick({20, 70, 70, 140, 270}));
  if (random.chance(0.3)) c.batch = bounded(c.batch);

  c.causal = random.chance(0.35);
  c.from_start = random.chance(0.3);
  const auto side = [&] {
    return random.pick({-1, 0, random.between(1, 20), random.between(20, 150)});
  };
  if (random.chance(0.3)) c.window = Window{side(), side()};
  if (random.chance(0.2)) c.scale = random.pick({0.05, 0.3, 0.0, -0.1});
  if (random.chance(0.15)) c.softcap = random.pick({0.5, 5.0, 50.0});
  if (random.chance(0.25)) c.dropout_p = random.pick({0.05, 0.3, 0.75});
  if (random.chance(0.2)) c.key_mask = static_cast<KeyMask>(random.between(1, 4));
  if (random.chance(0.2)) {
    c.bias = {random.pick({BiasValues::kNormal, BiasValues::kHiding}), random.chance(0.5),
              random.between(0, 15), random.chance(0.5), random.chance(0.3)};
  }
  c.deviation = random.pick({1.0, 1.0, 0.1, 2.5});
  if (!c.scale && random.chance(0.1)) c.score_shift = random.pick({-100, 60});

  c.storage = static_cast<Storage>(random.between(0, static_cast<int>(Storage::kStrided)));
  if (random.chance(0.4)) c.storage = Storage::kContiguous;
  c.strided_tables = random.chance(0.2);
  c.rng_pointers = c.dropout_p > 0 && random.chance(0.3);
  c.pooled = random.chance(0.3);
  c.backward = random.chance(0.95);

  if (random.chance(0.15)) {
    c.mask = {random.pick({MaskValues::kHoles, MaskValues::kSquares}), random.between(0, 15),
              random.chance(0.5), random.chance(0.3)};
  }
  if (random.chance(0.15)) c.alibi = static_cast<Alibi>(random.between(1, 3));
  if (random.chance(0.25)) c.sinks = random.pick({Sinks::kNormal, Sinks::kNormal, Sinks::kExtreme});
  draw_value_dim(c);
  if (!c.backward) return c;
  c.dlse = random.chance(0.3);
  if (c.bias.values != BiasValues::kNone) c.dbias = static_cast<Dbias>(random.between(0, 2));
  c.dsinks = c.sinks != Sinks::kNone && random.chance(0.8);
  c.deterministic = random.chance(0.3);
  return c;
}

TEST_P(AttentionProperty, RandomCases) { check(device(), random_cases(draw_case)); }

}  // namespace
}  // namespace fastattn::test::attention
