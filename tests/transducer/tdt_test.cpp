// The token-and-duration transducer against the oracle, apart and fused.
#include <numeric>

#include "support/cases.h"
#include "transducer/samples.h"

namespace fastattn::test::transducer {
namespace {

using enum Operation;
using Durations = std::vector<int>;

using TransducerTdt = BackendTest;
FASTATTN_TEST_ON(TransducerTdt, kEachDevice);
using TransducerTdtFused = BackendTest;
FASTATTN_TEST_ON(TransducerTdtFused, kEveryBackend);

const Durations kUsual{0, 1, 2, 3, 4};

Cases with_durations(Cases cases, const Durations& durations = kUsual) {
  for (Case& c : cases) c.durations = durations;
  return cases;
}

// With and without 0, with gaps, out of order, and as many as each sweep holds and one more. Some
// utterances have no label, and under some durations no path.
Cases every_kind_of_durations() {
  Cases cases;
  for (const Durations& durations :
       std::vector<Durations>{kUsual,
                              {1},
                              {16},
                              {0, 1},
                              {0, 2},
                              {1, 2, 4},
                              {6, 0, 3},
                              {7, 1},
                              {0, 1, 2, 3, 4, 5},
                              {0, 1, 2, 3, 4, 5, 6, 8},
                              {8, 7, 6, 5, 4, 3, 2, 1, 0},
                              {0, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 14, 15, 16}}) {
    cases.push_back({.batch = utterances({48, 0, 1, 7, 16, 4, 39}, {2, 2, 3, 0, 0, 6, 9}, 1),
                     .blank = static_cast<int>(durations.size() % 5),
                     .durations = durations,
                     .sigma = cases.size() % 2 == 0 ? 0.05 : 0});
  }
  return in_every_type(cases);
}

template <Operation kOperation>
Case draw(uint64_t seed) {
  Case c = draw_case(kOperation, seed);
  Random random(~seed);
  Durations unused(random.pick({3, 6, 17}));
  std::iota(unused.begin(), unused.end(), 0);
  const int count = random.between(1, static_cast<int>(unused.size()) - 1);
  while (std::ssize(c.durations) < count || c.durations == Durations{0}) {
    const auto chosen = unused.begin() + random.between(0, static_cast<int>(unused.size()) - 1);
    c.durations.push_back(*chosen);
    unused.erase(chosen);
  }
  c.sigma = random.pick({0.0, 0.02, 1.0});
  return c;
}

// Two paths have a label and a blank, each of weight 1/6, and two have a label and two blanks.
TEST_P(TransducerTdt, ZeroLogitsGiveTheCostCountedByHand) {
  for (const auto& [sigma, cost] : {std::pair{0.0, 2.736221}, {0.05, 2.843213}}) {
    const Case c{.operation = kLoss,
                 .dtype = kFloat,
                 .batch = utterances({2}, {1}),
                 .classes = 2,
                 .durations = {0, 1, 2},
                 .sigma = sigma,
                 .deviation = 0};
    const Reference reference = make_reference(c);
    const Call call(device(), c);
    call.load(c, reference);
    require(finished(stream(), call.run_forward()));
    EXPECT_NEAR(reference.costs.want[0], cost, 1e-5);
    EXPECT_NEAR(call.costs.read()[0], cost, 1e-5);
  }
}

TEST_P(TransducerTdt, NoPathCostsInfinityAndHasNoGradient) {
  const Case c{.operation = kLoss, .batch = utterances({7}, {2}), .durations = {0, 2}};
  const Call call(device(), c);
  call.load(c, make_reference(c));
  require(call.run_forward());
  require(finished(stream(), call.run_backward()));
  EXPECT_EQ(call.costs.read(), Values{kInfinity});
  EXPECT_EQ(call.dlogits.read(), Values(element_count(c.node_shape(c.width())), 0));
}

TEST_P(TransducerTdt, SanitizeEveryKindOfDurations) {
  check(device(), kLoss, padded_and_packed(every_kind_of_durations()));
}

TEST_P(TransducerTdt, SanitizeOptions) {
  const Utterances batch = utterances({9, 12, 6, 8}, {5, 4, 7, 3});
  check(device(), kLoss,
        in_every_type(padded_and_packed(with_durations({
            {.batch = kUneven, .dcosts = false, .twice = true},
            {.batch = kUneven, .classes = 16, .slack = 7, .blank = 15, .fastemit = 0.25},
            {.batch = kUneven, .classes = 29, .slack = 7, .bound = 0, .clamp = 0.05},
            {.batch = kUneven, .sigma = 0.1, .log_probabilities = true, .fastemit = 0.5},
            {.batch = kUneven, .classes = 1027, .slack = 3, .in_place = true, .twice = true},
            {.batch = kUneven, .spare_labels = 4, .backward = false},
            {.batch = kUneven, .classes = 1},
            {.batch = batch, .classes = 19, .infinities = true},
            {.batch = batch, .log_probabilities = true, .infinities = true, .seed = 3},
            {.batch = batch, .blocked = 1},
            {.batch = batch, .poisoned = 2},
            {.batch = batch, .classes = 33, .deviation = 60},
            {.batch = batch, .classes = 33, .deviation = 4, .shift = -1000},
        }))));
}

// No path passes an odd frame, so the sums over paths alone would not notice.
TEST_P(TransducerTdt, ABadDurationLogitOffEveryPathSpoilsTheUtterance) {
  const Case c{
      .operation = kLoss, .dtype = kFloat, .batch = utterances({4}, {1}), .durations = {0, 2}};
  for (const double poison : {kNan, kInfinity}) {
    Reference reference = make_reference(c);
    reference.logits.back() = poison;
    const Call call(device(), c);
    call.load(c, reference);
    call.dlogits.fill(0);
    call.costs.fill(0);
    require(call.run_forward());
    require(finished(stream(), call.run_backward()));
    EXPECT_TRUE(std::isnan(call.costs.read()[0]));
    EXPECT_TRUE(std::ranges::all_of(call.dlogits.read(), [](double x) { return std::isnan(x); }));
  }
}

// A GPU's block has up to 512 threads, and keeps up to 4,096 sums on chip.
TEST_P(TransducerTdt, SanitizeEveryWidthOfLattice) {
  Cases cases;
  for (const int labels : {31, 32, 255, 256, 511, 512, 700, 2100}) {
    cases.push_back({.dtype = kFloat,
                     .batch = utterances({11, 5, 1, 2}, {labels, 2, labels - 1, labels}),
                     .classes = 3,
                     .packed = labels % 2 == 0,
                     .most_error = 1e-4});
  }
  check(device(), kLoss, with_durations(cases));
  cases.resize(4);
  check(device(), kLoss, with_durations(cases, {0, 1, 2, 3, 4, 5, 6, 7, 16}));
}

TEST_P(TransducerTdt, LongLatticesKeepTheirPosteriors) {
  const Case c{.dtype = kFloat,
               .batch = utterances({600, 2000}, {150, 3}),
               .classes = 3,
               .packed = true,
               .dcosts = false,
               .deviation = 3,
               .most_error = 1e-4};
  check(device(), kLoss, with_durations({c}, {0, 1, 2, 16}));
}

TEST_P(TransducerTdt, LargeOffsetsChangeNothing) {
  check(device(), kLoss, with_durations(at_large_offsets({.batch = kUneven, .deviation = 3})));
}

TEST_P(TransducerTdt, SanitizeStorageEmptyAndFaults) {
  const Case c{.batch = kUneven, .classes = 35, .slack = 2, .blank = 17};
  check(device(), kLoss,
        with_durations(in_alternate_types(padded_and_packed(in_every_storage(c)))));
  check(device(), kLoss, with_durations(in_alternate_types(padded_and_packed(empty_cases()))));
  check(device(), kLoss, with_durations(faulty_cases(kLoss)));
}

TEST_P(TransducerTdt, Property) { check(device(), kLoss, random_cases(draw<kLoss>)); }

TEST_P(TransducerTdtFused, SanitizeEveryKindOfDurations) {
  check(device(), kFused, every_kind_of_durations());
}

// The durations' columns begin, end or lie across each edge of an image and of a tile. With 12
// features Hopper's forward pass takes its other kernel.
TEST_P(TransducerTdtFused, TileEdges) {
  Cases cases;
  for (const int classes : {1, 59, 62, 123, 126, 128, 254, 256, 1025}) {
    for (const int features : {12, 72}) {
      cases.push_back({.batch = utterances({17, 3, 9}, {5, 0, 3}),
                       .features = features,
                       .classes = classes,
                       .blank = classes - 1});
    }
  }
  check(device(), kFused, in_every_type(with_durations(cases)));
}

TEST_P(TransducerTdtFused, SanitizeOptions) {
  check(device(), kFused,
        in_every_type(with_durations({
            {.batch = kUneven, .dcosts = false, .bias = false, .dbias = false},
            {.batch = kUneven, .bound = 0, .dweight = false, .pooled = true},
            {.batch = kUneven, .float_gradients = true, .transposed = true, .twice = true},
            {.batch = kUneven, .sigma = 0.02, .fastemit = 0.25, .clamp = 0.1},
            {.batch = kUneven, .activation = kTanh, .dropout_p = 0.4, .rng_pointers = true},
            {.batch = kUneven, .backward = false},
            {.batch = kUneven, .classes = 140, .infinities = true},
            {.batch = kUneven, .activation = kTanh, .poisoned = 3},
            {.batch = kUneven, .classes = 130, .deviation = 30},
            {.batch = kUneven, .features = 648, .classes = 130, .shift = -100},
        })));
}

TEST_P(TransducerTdtFused, SanitizeEmptyAndFaults) {
  check(device(), kFused, with_durations(in_alternate_types(empty_cases())));
  check(device(), kFused, with_durations(faulty_cases(kFused)));
}

TEST_P(TransducerTdtFused, Property) { check(device(), kFused, random_cases(draw<kFused>)); }

}  // namespace
}  // namespace fastattn::test::transducer
