// What only the delta rule's chunked kernels have: segments, slices of 128 values, low pieces for
// some chunks, and heads that they leave to the general kernel.
#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

using DeltaChunks = BackendTest;
FASTATTN_TEST_ON(DeltaChunks, kTunedBackends);

// A sequence is split if it has more than six segments, each of 8 roots of the extent. Weak writes
// and decays let every segment reach all the others.
TEST_P(DeltaChunks, SanitizeSplitSequences) {
  Rules cases(4, {.values = 16,
                  .key_heads = 1,
                  .group = 2,
                  .decay = Decay::kLevel,
                  .level = -5e-4,
                  .most_beta = 0.1});
  cases[0].batch = with_margin({9, 2900, 0, 70}), cases[0].keys = 72;
  cases[1].batch = with_lengths(2750, {2700, 2751}), cases[1].carry = Carry::kInPlace;  // a fault
  cases[2].batch = ragged({2800, 20}), cases[2].slots = {3, 0}, cases[2].values = 136;
  cases[3].batch = full(1, 2700), cases[3].repeats = Repeats::kKeys, cases[3].most_beta = 1;
  cases[2].dtype = kHalf;
  for (size_t i = 1; i < cases.size(); ++i) cases[i].keys = 32;
  check(device(), with_gates(cases));
}

// Too many heads to split, and too few to fill the card.
TEST_P(DeltaChunks, SanitizeLeads) {
  Rules cases(4, {.keys = 32,
                  .values = 8,
                  .key_heads = 8,
                  .group = 3,
                  .decay = Decay::kLevel,
                  .level = -5e-4,
                  .most_beta = 0.1});
  cases[0].batch = full(1, 4100), cases[0].gate = Gate::kPerChannel;
  cases[1].batch = with_lengths(4100, {3000, 70}), cases[1].carry = Carry::kInPlace;
  cases[1].dtype = kHalf;
  cases[2].batch = ragged({4000, 4200}), cases[2].slots = {3, 0};
  cases[2].growths = {{1, 4100, 2}};
  cases[3].batch = with_lengths(4100, {0, 4100}), cases[3].growths = {{1, 5, 0}};
  cases[3].dtype = kHalf, cases[3].carry = Carry::kInPlace;
  cases[1].key_heads = cases[3].key_heads = 4;
  check(device(), cases);
}

// Backward gives low pieces to the chunks next to a given state or gradient, so these have neither.
TEST_P(DeltaChunks, SanitizeSinglePieces) {
  const Rules cases{
      {.keys = 128, .batch = ragged({130, 65, 9}), .decay = Decay::kModel},
      {.keys = 96,
       .values = 192,
       .key_heads = 1,
       .group = 3,
       .batch = with_lengths(80, {80, 33}),
       .decay = Decay::kRare,
       .float_decay = true},
      {.key_heads = 4, .batch = full(2, 100), .normalize = false},
      {.keys = 40, .values = 24, .group = 2, .batch = full(2, 100), .decay = Decay::kMixed},
      {.key_heads = 4,
       .batch = full(1, 140),
       .decay = Decay::kLevel,
       .level = -25,
       .float_decay = true}};
  Rules all = with_gates(cases);
  for (Rule& c : all) c.carry = Carry::kNone;
  check(device(), all);
  for (Rule& c : all) c.dtype = kHalf;
  check(device(), all);
}

// A chunk has low pieces from a likeness of its keys on, which these straddle.
TEST_P(DeltaChunks, SanitizeKeysOfAnyLikeness) {
  Rules cases;
  for (const auto& [beta, noise] : {std::pair{0.04, 0.0}, {0.1, 0.0}, {0.3, 2.0}, {1.0, 2.0}}) {
    cases.push_back({.keys = 128,
                     .values = 40,
                     .key_heads = 1,
                     .group = 2,
                     .batch = ragged({135, 10}),
                     .decay = Decay::kLevel,
                     .level = -2e-3,
                     .beta = beta,
                     .repeats = Repeats::kKeys,
                     .noise = noise});
  }
  check(device(), in_alternate_types(with_gates(cases)));
}

// Norms above 128 would cost float16 its digits. The first magnitude has some on either side.
TEST_P(DeltaChunks, SanitizeHeadsBeyondFloat16) {
  Rules cases;
  for (const double magnitude : {12.5, 300.0}) {
    Rule c{.dtype = kHalf,
           .values = 136,
           .key_heads = 1,
           .group = 2,
           .batch = with_margin({70, 0, 9}),
           .carry = Carry::kInPlace,
           .scale = 1,
           .magnitude = magnitude};
    cases.push_back(c);
    c.slots = {4, -1, 0};
    cases.push_back(c);
  }
  check(device(), with_gates(cases));
}

}  // namespace
}  // namespace fastattn::test::delta
