// WKV-4, forward and backward.
#include "rwkv/call.h"

namespace fastattn::test::rwkv {
namespace {

struct WkvCase {
  Sequences batch;
  int channels = 19;
  double key_size = 1, key_mean = 0;
  Lengths cuts;  // where one call ends and the next begins; needs Carry::kSeparate
  bool state_gradient = true, odd = false, pooled = false;
  uint64_t seed = 1;
  fastattn_dtype dtype = kHalf;
  int masked = 0;  // so many tokens from the second on have keys of -inf

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), batch.describe(), " C=", channels, " k=", key_mean, "+-",
                key_size, " cuts=", shape_text({cuts.begin(), cuts.end()}),
                " dstate=", state_gradient, " odd=", odd, " seed=", seed, " masked=", masked);
  }
};

WkvInputs draw_inputs(const WkvCase& c) {
  Random random(c.seed);
  const auto tokens = [&](double mean, double size) {
    Values values =
        random.normals(int64_t{c.batch.count} * c.batch.tokens * c.channels, kFloat, size);
    for (double& value : values) value += mean;
    round_all(c.dtype, values);
    c.batch.pad(values, kNan, kNan);
    return values;
  };
  WkvInputs in{draw_decays(random, c.channels),
               random.normals(c.channels, kFloat),
               tokens(c.key_mean, c.key_size),
               tokens(0, 1),
               tokens(0, 1),
               draw_state(random, c.batch, c.channels)};
  for (int i = 0; i < c.masked * c.channels; ++i) in.k[c.channels + i] = -HUGE_VAL;
  if (c.batch.pooled()) return in;  // backward takes no slots
  for (Sums& part : in.dstate) {
    const int64_t count = int64_t{c.batch.count} * c.channels;
    part = Sums(c.state_gradient ? random.normals(count, kFloat) : Values(count));
  }
  return in;
}

// Runs forward over the pieces and then backward over them in reverse.
std::string run_against(Device& device, const WkvCase& c, const WkvInputs& in,
                        const WkvResults& exact, const WkvResults& plain) {
  Call call(device, c.dtype, c.odd, c.pooled);
  const Sequences& batch = c.batch;
  const Shape shape{batch.count, batch.tokens, c.channels};
  const Tensor w = call.vector(kFloat, in.w), u = call.vector(kFloat, in.u);
  const Tensor k = call.input(c.dtype, shape, in.k), v = call.input(c.dtype, shape, in.v, c.odd);
  const Tensor y = call.output(c.dtype, shape), lengths = call.table(batch.lengths);
  Lengths edges = c.cuts;
  edges.insert(edges.begin(), 0);
  edges.push_back(batch.tokens);
  const auto piece = [&](const Tensor& tensor, size_t i) {
    return tensor.slice(1, edges[i], edges[i + 1] - edges[i]).view();
  };
  const auto advance = [&](WkvPairs& pairs) {
    for (StatePair& pair : pairs) {
      pair.out.accept();
      pair = {pair.out, call.output(kFloat, pair.out.shape())};
    }
  };
  WkvPairs state = call.state(batch, c.channels, in.state);
  std::vector<WkvPairs> states;
  for (size_t i = 0; i <= c.cuts.size(); ++i) {
    if (i > 0) advance(state);
    states.push_back(state);
    fastattn_rwkv_wkv4_forward_args args{.w = w.view(),
                                         .u = u.view(),
                                         .k = piece(k, i),
                                         .v = piece(v, i),
                                         .y = piece(y, i),
                                         .lengths = lengths.view(),
                                         .slots = call.table(batch.slots).view()};
    set_state(args, state);
    call.run(kWkvForward, args, batch.faulty());
  }
  call.expect("y", y, judge(c.dtype, exact.y, plain.y));
  call.expect(state, kFloat, exact.state, plain.state);
  if (batch.pooled()) return call.errors();

  if (batch.carry == Carry::kInPlace) states[0] = call.state(batch, c.channels, in.state);
  Sequences gradients{batch.count};
  if (batch.carry == Carry::kInPlace) gradients.carry = Carry::kInPlace;
  if (batch.fresh()) gradients.carry = Carry::kInputOnly;
  if (!c.state_gradient) gradients.carry = batch.fresh() ? Carry::kNone : Carry::kOutputOnly;
  WkvPairs dstate = call.state(gradients, c.channels, in.dstate);
  const Tensor dy = call.input(c.dtype, shape, in.dy);
  const Tensor dk = call.output(c.dtype, shape), dv = call.output(c.dtype, shape);
  const Tensor dw_piece = call.output(kFloat, {c.channels}),
               du_piece = call.output(kFloat, {c.channels});
  Values dw(c.channels), du(c.channels);
  for (size_t i = states.size(); i-- > 0;) {
    const fastattn_rwkv_wkv4_forward_args forward{.struct_size = sizeof forward,
                                                  .w = w.view(),
                                                  .u = u.view(),
                                                  .k = piece(k, i),
                                                  .v = piece(v, i),
                                                  .aa = states[i][0].in.view(),
                                                  .bb = states[i][1].in.view(),
                                                  .pp = states[i][2].in.view(),
                                                  .lengths = lengths.view()};
    call.run(kWkvBackward,
             {0, &forward, piece(dy, i), dstate[0].in.view(), dstate[1].in.view(),
              dstate[2].in.view(), dw_piece.view(), du_piece.view(), piece(dk, i), piece(dv, i),
              dstate[0].out.view(), dstate[1].out.view(), dstate[2].out.view()},
             batch.faulty());
    std::ranges::transform(dw, dw_piece.read(), dw.begin(), std::plus());
    std::ranges::transform(du, du_piece.read(), du.begin(), std::plus());
    if (i > 0) advance(dstate);
  }
  call.expect("dk", dk, judge(c.dtype, exact.dk, plain.dk, kGradientFactor));
  call.expect("dv", dv, judge(c.dtype, exact.dv, plain.dv, kGradientFactor));
  call.expect(dstate, kFloat, exact.dstate, plain.dstate, true);
  return mismatch("dw", {c.channels}, dw, judge(kFloat, exact.dw, plain.dw, kGradientFactor)) +
         mismatch("du", {c.channels}, du, judge(kFloat, exact.du, plain.du, kGradientFactor)) +
         call.errors();
}

std::string run(Device& device, const WkvCase& c, std::string& /*title*/) {
  const WkvInputs in = draw_inputs(c);
  return run_against(device, c, in, wkv(c.dtype, false, c.batch, in),
                     wkv(c.dtype, true, c.batch, in));
}

using Cases = std::vector<WkvCase>;
// A GPU takes channels in pairs if it can, so each case also runs with an even count.
void check(Device& device, const Cases& cases) {
  Cases all = in_every_type(cases);
  for (WkvCase c : in_every_type(cases)) {
    if (c.channels % 2 == 0 || c.dtype == kFloat) continue;
    c.channels -= 1;
    all.push_back(c);
  }
  check_cases(device, all, run);
}

using RwkvWkv = BackendTest;
FASTATTN_TEST_ON(RwkvWkv, kEachDevice);

TEST(RwkvOracle, GradientsMatchFiniteDifferences) {
  const WkvCase c{.batch = {2, 6, {6, 3}}, .channels = 5, .dtype = kFloat};
  WkvInputs in = draw_inputs(c);
  const auto loss = [&] {
    const WkvResults out = wkv(kFloat, false, c.batch, in);
    double sum = 0;
    for (size_t i = 0; i < in.dy.size(); ++i)
      sum += std::isnan(in.dy[i]) ? 0 : in.dy[i] * out.y.values[i];
    for (size_t part = 0; part < 3; ++part) {
      const Values& weights = in.dstate[part].values;
      for (size_t i = 0; i < weights.size(); ++i) sum += weights[i] * out.state[part].values[i];
    }
    return sum;
  };
  const auto compare = [&](Values& values, const Sums& gradient) {
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] += 1e-6;
      const double above = loss();
      values[i] -= 2e-6;
      EXPECT_NEAR((above - loss()) / 2e-6, gradient.values[i], 1e-6);
      values[i] += 1e-6;
    }
  };
  const WkvResults out = wkv(kFloat, false, c.batch, in);
  compare(in.w, out.dw);
  compare(in.u, out.du);
  compare(in.k, out.dk);
  compare(in.v, out.dv);
  for (size_t part = 0; part < 3; ++part) compare(in.state[part].values, out.dstate[part]);
}

TEST_P(RwkvWkv, WorkedExample) {
  const WkvCase c{.batch = {.tokens = 3, .carry = Carry::kOutputOnly},
                  .channels = 1,
                  .state_gradient = false,
                  .dtype = kFloat};
  const WkvInputs in{{-std::log(2.0)}, {0}, {0, 0, 0}, {1, 2, 3}, {0, 0, 1}, draw_inputs(c).state};
  const auto known = [](const Values& values) {
    Sums sums(values);
    sums.terms.assign(values.size(), 2);
    return sums;
  };
  const WkvResults want{known({1, 1.5, 2.2}),   known({-0.24, -0.08, 0.32}),
                        known({0.2, 0.4, 0.4}), known({-0.24}),
                        known({0.32}),          {known({4.25}), known({1.75}), known({0})}};
  EXPECT_EQ(run_against(device(), c, in, want, want), "");
}

TEST_P(RwkvWkv, Sizes) {
  Cases cases;
  for (const int tokens :
       {1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 33, 127, 129, 511, 512, 513, 1030, 2100})
    cases.push_back({.batch = {2, tokens}, .channels = 17});
  for (const int channels : {1, 15, 16, 31, 32, 33, 300})
    cases.push_back({.batch = {3, 21}, .channels = channels});
  cases.push_back({.batch = {300, 9}, .channels = 16});
  check_cases(device(), in_alternate_types(cases), run);
}

// Blocks of 2 to 64 segments of 8 tokens, and of 16 to 64 channels.
TEST_P(RwkvWkv, BlockShapes) {
  Cases cases;
  for (const int tokens : {5, 8, 9, 16, 17, 33, 65, 129, 257, 512, 513, 1030})
    cases.push_back({.batch = {2, tokens}, .channels = 34});
  cases.push_back({.batch = {70, 70}, .channels = 34});
  cases.push_back({.batch = {70, 20}, .channels = 66});
  cases.push_back({.batch = {600, 41}, .channels = 66});
  for (size_t i = 1; i < cases.size(); i += 2) cases[i].dtype = kBfloat;
  check_cases(device(), cases, run);
}

TEST_P(RwkvWkv, LengthsAndStates) {
  Cases cases;
  for (const Carry carry :
       {Carry::kSeparate, Carry::kInPlace, Carry::kInputOnly, Carry::kOutputOnly, Carry::kNone}) {
    for (const bool gradient : {false, true})
      cases.push_back({.batch = {4, 37, {37, 0, 1, 20}, {}, carry}, .state_gradient = gradient});
  }
  cases.push_back({.batch = {4, 600, {600, 512, 3, 513}, {}, Carry::kInPlace}});
  cases.push_back({.batch = {4, 40, {40, 7, 0, 9}, {5, -1, 2, 0}}});
  cases.push_back({.batch = {3, 1, {}, {INT32_MIN, 4, 1}}});
  check(device(), cases);
}

TEST_P(RwkvWkv, PiecesEqualTheWhole) {
  check(device(), {{.batch = {2, 6}, .cuts = {1, 2, 3, 4, 5}},
                   {.batch = {2, 600}, .cuts = {1, 18, 18, 550}},
                   {.batch = {2, 50}, .cuts = {31}, .state_gradient = false}});
}

TEST_P(RwkvWkv, LargeKeys) {
  check(device(), {{.batch = {2, 70}, .key_size = 60},
                   {.batch = {1, 600}, .key_size = 30},
                   {.batch = {2, 70}, .key_mean = 300},
                   {.batch = {.tokens = 70, .carry = Carry::kOutputOnly}, .key_mean = -300}});
}

// They add nothing, but the state still decays over them.
TEST_P(RwkvWkv, KeysOfMinusInfinity) {
  check(device(), {{.batch = {1, 60}, .masked = 40}, {.batch = {1, 40}, .masked = 39}});
}

TEST_P(RwkvWkv, Faults) {
  check(device(), {{.batch = {3, 20, {20, 21, 4}}},
                   {.batch = {3, 600, {INT32_MIN, 590, INT32_MAX}, {}, Carry::kInPlace}},
                   {.batch = {2, 5, {5, -1}, {}, Carry::kOutputOnly}},
                   {.batch = {3, 9, {9, 2, 9}, {1, 5, INT32_MAX}}},
                   {.batch = {2, 9, {10, 3}, {0, 1}}}});
}

TEST_P(RwkvWkv, EqualSlots) {
  Lengths many(150);
  for (int b = 0; b < 150; ++b) many[b] = b == 149 ? 70 : b;
  check(device(), {{.batch = {5, 1, {}, {2, -1, 0, 2, -1}}},
                   {.batch = {4, 20, {20, 9, 0, 21}, {1, 3, 1, 1}}},
                   {.batch = {150, 1, {}, many}},
                   {.batch = {2, 5, {}, {1, 1}}, .channels = 0}});
}

TEST_P(RwkvWkv, EmptyTensors) {
  check(device(), {{.batch = {0, 5}},
                   {.batch = {2, 0}},
                   {.batch = {2, 0, {}, {}, Carry::kOutputOnly}},
                   {.batch = {2, 5}, .channels = 0}});
}

TEST_P(RwkvWkv, Sanitize) {
  check(device(), {{.batch = {2, 1}},
                   {.batch = {3, 530, {530, 9, 531}}, .odd = true},
                   {.batch = {3, 530, {530, 9, 531}}, .channels = 18},
                   {.batch = {3, 9, {}, {4, -1, 5}}}});
}

TEST_P(RwkvWkv, Property) {
  check_cases(device(), random_cases<WkvCase>([](uint64_t seed) {
                Random random(seed);
                return WkvCase{draw_sequences(random, random.pick({4, 20, 150})),
                               random.between(1, 40),
                               random.pick({1.0, 5.0}),
                               0,
                               {},
                               random.chance(0.6),
                               random.chance(0.4),
                               random.chance(0.3),
                               seed,
                               random.pick({kHalf, kBfloat, kFloat})};
              }),
              run);
}

}  // namespace
}  // namespace fastattn::test::rwkv
