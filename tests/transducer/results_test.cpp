// The joint, the loss and the fused step against the oracle.
#include "support/cases.h"
#include "transducer/samples.h"

namespace fastattn::test::transducer {
namespace {

using enum Operation;

// One kernel serves the joint on every GPU backend, and so does one the loss.
using TransducerJoint = BackendTest;
FASTATTN_TEST_ON(TransducerJoint, kEachDevice);
using TransducerLoss = BackendTest;
FASTATTN_TEST_ON(TransducerLoss, kEachDevice);
using TransducerFused = BackendTest;
FASTATTN_TEST_ON(TransducerFused, kEveryBackend);
using TransducerChunks = BackendTest;
FASTATTN_TEST_ON(TransducerChunks, kGpuBackends);

template <Operation kOperation>
Case draw(uint64_t seed) {
  return draw_case(kOperation, seed);
}

// Rows of 8 aligned features take the vector path.
TEST_P(TransducerJoint, SanitizeEveryActivationAndType) {
  Cases cases;
  for (const fastattn_dtype dtype : {kHalf, kBfloat, kFloat, kDouble}) {
    for (const fastattn_activation activation : kActivations) {
      for (int turn = 0; turn < 6; ++turn) {
        cases.push_back({.dtype = dtype,
                         .batch = kUneven,
                         .features = turn % 2 == 0 ? 16 : 11,
                         .packed = (turn / 2 + activation) % 2 == 1,
                         .activation = activation,
                         .dropout_p = turn < 2 ? 0 : 0.5,
                         .mask_out = turn >= 4,
                         .mask_in = turn >= 4});
      }
    }
  }
  check(device(), kJoint, cases);
}

// Backward goes in tiles of 32 frames.
TEST_P(TransducerJoint, TileEdgesGiveTheSameBitsTwice) {
  Cases cases;
  for (const int features : {1, 7, 8, 9, 72}) {
    cases.push_back({.batch = utterances({31, 32, 33, 65, 97}, {2, 0, 8, 1, 3}),
                     .features = features,
                     .activation = features % 4,
                     .dropout_p = 0.2,
                     .twice = true});
  }
  for (const int features : {257, 264}) {
    cases.push_back({.batch = utterances({33, 5}, {1, 2}), .features = features, .twice = true});
  }
  cases.push_back({.batch = utterances({2, 34}, {300, 33}), .twice = true});
  cases.push_back({.batch = utterances({3, 2}, {1, 2}), .features = 4104, .dropout_p = 0.2});
  cases.push_back({.batch = utterances({2100}, {1}), .activation = kLinear, .twice = true});
  check(device(), kJoint, in_alternate_types(padded_and_packed(cases)));
}

TEST_P(TransducerJoint, Options) {
  check(device(), kJoint,
        in_every_type(padded_and_packed({
            {.batch = kUneven, .slack = 7, .fill = -1, .mask_out = true},
            {.batch = kUneven, .features = 5, .slack = 70, .bound = 0, .fill = -kInfinity},
            {.batch = kUneven, .slack = 500, .bound = 1000, .fill = 0.1, .pooled = true},
            {.batch = kUneven, .mask_in = true, .omit_sides = false},
            {.batch = kUneven, .activation = kLinear, .dropout_p = 0.3, .omit_sides = false},
            {.batch = kUneven, .dropout_p = 0.9, .rng_pointers = true},
            {.batch = kUneven, .activation = kSigmoid, .dropout_p = 1, .mask_out = true},
        })));
}

TEST_P(TransducerJoint, Float64ScalesDropoutInFloat64) {
  check(device(), kJoint, {{.dtype = kDouble, .batch = kUneven, .dropout_p = 0.3}});
}

TEST_P(TransducerJoint, SanitizeEveryStorage) {
  const Case c{.batch = kUneven,
               .features = 16,
               .activation = kTanh,
               .dropout_p = 0.3,
               .mask_out = true,
               .mask_in = true};
  check(device(), kJoint, in_alternate_types(padded_and_packed(in_every_storage(c))));
}

TEST_P(TransducerJoint, SanitizeEmpty) {
  Cases cases = empty_cases();
  cases.push_back({.batch = utterances({3, 4, 2}, {1, -1, 2}), .fill = -1, .mask_out = true});
  cases.push_back({.batch = utterances({3, 4}, {-1, -1})});
  check(device(), kJoint, in_alternate_types(padded_and_packed(cases)));
}

TEST_P(TransducerJoint, SanitizeFaults) { check(device(), kJoint, faulty_cases(kJoint)); }

TEST_P(TransducerJoint, Property) { check(device(), kJoint, random_cases(draw<kJoint>)); }

TEST_P(TransducerLoss, SanitizeOptions) {
  check(
      device(), kLoss,
      in_every_type(padded_and_packed({
          {.batch = kUneven, .dcosts = false, .twice = true},
          {.batch = kUneven, .classes = 16, .slack = 7, .blank = 15, .fastemit = 0.25},
          {.batch = kUneven, .classes = 29, .slack = 7, .bound = 0, .blank = 11, .clamp = 0.05},
          {.batch = kUneven, .blank = 2, .log_probabilities = true, .fastemit = 0.5, .clamp = 0.7},
          {.batch = kUneven, .classes = 37, .slack = 3, .in_place = true, .twice = true},
          {.batch = kUneven, .classes = 24, .log_probabilities = true, .in_place = true},
          {.batch = kUneven, .spare_labels = 4, .backward = false},
          {.batch = kUneven, .spare_labels = -1, .backward = false, .pooled = true},
          {.batch = kUneven, .classes = 1, .fastemit = 0.5},  // every label is the blank
          {.batch = kUneven, .classes = 2, .blank = 1},
      })));
}

// Each power of two starts another size of team, and longer rows go in segments.
TEST_P(TransducerLoss, SanitizeEveryClassOfRow) {
  Cases cases;
  for (int edge = 8; edge <= 32768; edge *= 2) {
    for (const int classes : {edge - 1, edge, edge + 1}) {
      cases.push_back({.batch = edge < 2048 ? kUneven : utterances({2, 1}, {1, 0}),
                       .classes = classes,
                       .packed = classes >= edge,
                       .blank = classes < edge ? 0 : classes - 1,
                       .in_place = classes > edge});
    }
  }
  check(device(), kLoss, in_alternate_types(cases));
}

TEST_P(TransducerLoss, SanitizeEveryWidthOfLattice) {
  Cases cases;
  for (const int labels : {30, 31, 32, 63, 64, 127, 128, 255, 256, 511, 512, 1023, 1024, 2100}) {
    cases.push_back({.dtype = kFloat,
                     .batch = utterances({3, 5, 1}, {labels, 2, labels - 1}),
                     .classes = 3,
                     .packed = labels % 2 == 0,
                     .most_error = 1e-4});
  }
  check(device(), kLoss, cases);
}

TEST_P(TransducerLoss, LongLatticesKeepTheirPosteriors) {
  check(device(), kLoss,
        {
            {.dtype = kFloat,
             .batch = utterances({870}, {400}),
             .classes = 3,
             .log_probabilities = true,
             .dcosts = false,
             .deviation = 8,
             .most_error = 1e-4},
            {.dtype = kFloat,
             .batch = utterances({870}, {400}),
             .classes = 3,
             .packed = true,
             .dcosts = false,
             .deviation = 3,
             .most_error = 1e-4},
            {.dtype = kFloat,
             .batch = utterances({70, 2000}, {1100, 3}),
             .classes = 3,
             .packed = true,
             .most_error = 1e-4},
        });
}

TEST_P(TransducerLoss, ExtremeLogits) {
  const Utterances batch = utterances({9, 12, 6, 8}, {5, 4, 7, 3});
  check(device(), kLoss,
        in_every_type(padded_and_packed({
            {.batch = batch, .classes = 19, .infinities = true},
            {.batch = batch, .classes = 200, .in_place = true, .infinities = true, .seed = 2},
            {.batch = batch, .log_probabilities = true, .infinities = true, .seed = 3},
            {.batch = batch, .blocked = 1},
            {.batch = batch, .log_probabilities = true, .clamp = 0.1, .blocked = 3},
            {.batch = batch, .poisoned = 2},
            {.batch = batch, .log_probabilities = true, .poisoned = 0},
            {.batch = batch, .classes = 33, .deviation = 60},
            {.batch = batch, .classes = 33, .deviation = 4, .shift = -1000},
            {.batch = batch, .classes = 33, .deviation = 4, .shift = 1000},
        })));
}

TEST_P(TransducerLoss, LargeOffsetsChangeNothing) {
  check(device(), kLoss, at_large_offsets({.batch = kUneven, .classes = 37, .deviation = 3}));
}

TEST_P(TransducerLoss, SanitizeEveryStorage) {
  const Case c{.batch = kUneven, .classes = 40, .slack = 2, .blank = 17};
  check(device(), kLoss, in_alternate_types(padded_and_packed(in_every_storage(c))));
}

TEST_P(TransducerLoss, SanitizeEmpty) {
  check(device(), kLoss, in_alternate_types(padded_and_packed(empty_cases())));
}

TEST_P(TransducerLoss, SanitizeFaults) { check(device(), kLoss, faulty_cases(kLoss)); }

TEST_P(TransducerLoss, Property) { check(device(), kLoss, random_cases(draw<kLoss>)); }

// More than a grid's second axis holds.
TEST_P(TransducerJoint, ManyUtterances) {
  Case c = many_utterances(66000);
  c.features = 1;
  c.packed = true;
  check(device(), kJoint, {c});
}

TEST_P(TransducerLoss, ManyUtterances) {
  Case c = many_utterances(66000);
  c.packed = true;
  check(device(), kLoss, {c});
}

TEST_P(TransducerFused, ManyUtterances) { check(device(), kFused, {many_utterances(2100)}); }

TEST_P(TransducerFused, SanitizeEveryActivationAndType) {
  Cases cases;
  for (const fastattn_activation activation : kActivations) {
    for (const double p : {0.0, 0.3}) {
      cases.push_back({.batch = kUneven,
                       .features = p > 0 ? 24 : 72,
                       .classes = 13,
                       .activation = activation,
                       .dropout_p = p,
                       .blank = 3 * activation});
    }
  }
  cases.push_back({.batch = kUneven, .features = 13, .classes = 16, .dropout_p = 0.3});
  check(device(), kFused, in_every_type(cases));
}

// Tiles have 128 nodes and 128 or 256 columns, in steps of 64. Up to 640 features stay on chip.
TEST_P(TransducerFused, TileEdges) {
  Cases cases;
  const Utterances two_tiles = utterances({17, 3, 9}, {5, 0, 3});
  for (const int classes : {1, 2, 64, 65, 127, 128, 129, 256, 257, 500, 1025}) {
    for (const int features : {8, 72}) {
      cases.push_back({.batch = two_tiles,
                       .features = features,
                       .classes = classes,
                       .blank = features == 8 ? classes - 1 : classes / 2});
    }
  }
  for (const int features : {1, 56, 64, 128, 200, 320, 512, 576, 632, 640, 641, 648}) {
    cases.push_back({.batch = two_tiles,
                     .features = features,
                     .classes = 130,
                     .activation = features / 8 % 4,
                     .dropout_p = features % 3 * 0.1});
  }
  for (const int frames : {63, 64, 65, 127, 128, 129, 256, 257}) {
    cases.push_back({.batch = utterances({frames - 12, 4}, {0, 2}), .bound = 0});
  }
  check(device(), kFused, in_alternate_types(cases));
}

TEST_P(TransducerFused, SanitizeCommonSizes) {
  const Utterances batch = utterances({12, 9}, {7, 3});
  check(
      device(), kFused,
      {
          {.dtype = kBfloat, .batch = batch, .features = 640, .classes = 1025, .blank = 1024},
          {.batch = batch, .features = 512, .classes = 500, .activation = kTanh, .dropout_p = 0.1},
          {.dtype = kBfloat, .batch = batch, .features = 1024, .classes = 321, .dropout_p = 0.1},
          {.batch = batch, .features = 24, .classes = 8193, .blank = 8192},
          {.dtype = kBfloat, .batch = utterances({5, 3}, {2, 1}), .classes = 32000},
      });
}

TEST_P(TransducerFused, SanitizeOptions) {
  check(device(), kFused,
        in_every_type<Case>({
            {.batch = kUneven, .dcosts = false, .bias = false, .dbias = false},
            {.batch = kUneven, .bound = 0, .bias = false, .dweight = false},
            {.batch = kUneven, .bound = 1000, .dweight = false, .dbias = false, .pooled = true},
            {.batch = kUneven, .classes = 24, .float_gradients = true, .twice = true},
            {.batch = kUneven, .features = 24, .classes = 16, .transposed = true},
            {.batch = kUneven, .classes = 11, .float_gradients = true, .transposed = true},
            {.batch = kUneven, .fastemit = 0.25, .clamp = 0.1, .spare_labels = 2},
            {.batch = kUneven, .dropout_p = 0.4, .twice = true, .rng_pointers = true},
            {.batch = kUneven, .dropout_p = 1},
            {.batch = kUneven, .backward = false},
            {.batch = kUneven, .classes = 140, .infinities = true},
            {.batch = kUneven, .activation = kTanh, .poisoned = 3},
            {.batch = kUneven, .classes = 130, .shift = -100},
            {.batch = kUneven, .classes = 130, .deviation = 30},
            {.batch = utterances({2, 3}, {1030, 4})},
        }));
}

// With a weight of 0 the logits are the bias, in whichever type a kernel holds them.
TEST_P(TransducerFused, LargeOffsetsChangeNothing) {
  check(device(), kFused,
        at_large_offsets(
            {.batch = kUneven, .classes = 130, .float_gradients = true, .deviation = 0}));
}

// A line's nodes are looked up 32 at a time. Sums in float32 show any change of order.
TEST_P(TransducerFused, SanitizeDeterministic) {
  const Case base{.batch = utterances({130, 32, 0, 33, 97, 1}, {2, 5, 1, 0, 9, 3}),
                  .classes = 130,
                  .float_gradients = true,
                  .deterministic = true,
                  .twice = true};
  Cases cases(5, base);
  cases[0].features = 136;
  cases[1].features = 13;
  cases[2].activation = kTanh, cases[2].dropout_p = 0.2, cases[2].dweight = false;
  cases[3].bias = cases[3].dbias = false, cases[3].bound = 0;
  cases[4].features = 0;
  check(device(), kFused, in_every_type(cases));
}

TEST_P(TransducerFused, SanitizeEveryStorage) {
  const Case c{.batch = kUneven, .features = 16, .classes = 24, .dropout_p = 0.3};
  check(device(), kFused, in_alternate_types(in_every_storage(c)));
}

TEST_P(TransducerFused, SanitizeEmpty) {
  check(device(), kFused, in_alternate_types(empty_cases()));
}

TEST_P(TransducerFused, SanitizeFaults) { check(device(), kFused, faulty_cases(kFused)); }

// Each block of the persistent kernel takes a second tile.
TEST_P(TransducerFused, MoreTilesThanBlocks) {
  Random random(2);
  const Utterances batch = draw_batch(random, 160, 40, 14);
  ASSERT_GT(batch.nodes(), 132 * 128);
  check(device(), kFused,
        {{.batch = batch, .features = 72, .classes = 3, .pooled = true},
         {.batch = batch, .classes = 9, .dropout_p = 0.2, .pooled = true},
         {.batch = batch, .features = 136, .classes = 130, .backward = false, .pooled = true},
         {.batch = batch, .features = 201, .classes = 3, .pooled = true},
         {.dtype = kBfloat, .batch = batch, .classes = 130, .backward = false, .pooled = true}});
}

TEST_P(TransducerFused, Property) { check(device(), kFused, random_cases(draw<kFused>)); }

// A chunk has at most 135,168 nodes. Short utterances put weight on most of their nodes, so that a
// mistake at a seam shows.
TEST_P(TransducerChunks, UtterancesStraddleChunks) {
  Random random(3);
  const Utterances batch = draw_batch(random, 2500, 40, 12);
  ASSERT_GT(batch.nodes(), 2 * 135168);
  check(
      device(), kFused,
      {
          {.batch = batch, .classes = 3, .dropout_p = 0.2, .float_gradients = true, .pooled = true},
          {.dtype = kFloat, .batch = batch, .features = 3, .classes = 2, .bound = 0, .twice = true},
          // The second utterance covers a whole chunk.
          {.batch = utterances({900, 2500, 700}, {40, 99, 20}),
           .classes = 3,
           .activation = kLinear,
           .pooled = true},
      });
}

// Seams fall within frames, and the utterance of 2,500 frames covers a whole chunk of forward.
TEST_P(TransducerChunks, DeterministicAcrossChunks) {
  Random random(4);
  const Utterances batch = draw_batch(random, 900, 150, 12);
  ASSERT_GT(batch.nodes(), 2 * 135168);
  Cases cases{{.batch = batch, .classes = 3},
              {.dtype = kFloat, .batch = batch, .features = 3, .classes = 2, .bound = 0},
              {.batch = utterances({900, 2500, 700}, {40, 99, 20}), .classes = 3}};
  for (Case& c : cases) c.float_gradients = c.deterministic = c.twice = true;
  check(device(), kFused, cases);
}

}  // namespace
}  // namespace fastattn::test::transducer
