// att7 and ffn7.
#include "rwkv/call.h"
#include "rwkv/oracle7.h"

namespace fastattn::test::rwkv {
namespace {

FASTATTN_RWKV_OPERATION(kAtt7One, att7_one, true);
FASTATTN_RWKV_OPERATION(kAtt7Seq, att7_seq, true);
FASTATTN_RWKV_OPERATION(kFfn7One, ffn7_one, true);
FASTATTN_RWKV_OPERATION(kFfn7Seq, ffn7_seq, true);

using Types = std::array<fastattn_dtype, 4>;
constexpr Types kBytes{kByte, kByte, kByte, kByte}, kMixed{kByte, kPlanType, kFloat, kBfloat},
    kFastMixed{kPlanType, kByte, kPlanType, kByte};
constexpr int kInputMajor = 15, kAllInputMajor = 63;

struct Case {
  Sequences batch;  // one token means the _one operation, for odd seeds
  Shape7 shape{};
  Types types{};
  int transposed = kInputMajor;  // a bit for each of the types, then for the pairs' halves
  // A ragged batch has a row before its sequences, and one after them if their lengths are valid.
  bool ragged = false, first_layer = false, in_place = false, odd = false, zero_keys = false;
  uint64_t seed = 1;
  bool att = true;
  fastattn_dtype dtype = kHalf;

  [[nodiscard]] std::string describe() const {
    return text(type_name(dtype), att ? " att7" : " ffn7", batch.describe(), " C=", shape.channels,
                " H=", shape.heads, " N=", shape.size,
                " ranks=", shape_text({shape.ranks.begin(), shape.ranks.end()}),
                " types=", shape_text({types.begin(), types.end()}), " transposed=", transposed,
                " ragged=", ragged, " first_layer=", first_layer, " in_place=", in_place,
                " odd=", odd, " zero_keys=", zero_keys, " seed=", seed);
  }
  [[nodiscard]] bool one() const { return !ragged && batch.tokens == 1 && seed % 2 == 1; }
};

struct Reference {
  Block7 block;
  Values x, v_first;
  State7 state;
  Results7 exact, plain;
};

Reference make_reference(const Case& c) {
  Random random(c.seed);
  Block7 block =
      draw_block7(random, c.att, c.shape, c.dtype, c.types, c.seed % 5 == 4 ? c.dtype : kFloat);
  if (c.zero_keys) std::fill_n(block.k_k.begin(), c.shape.size, 0);
  const auto stream = [&](int width) {
    Values values = random.normals(int64_t{c.batch.count} * c.batch.tokens * width, c.dtype);
    c.batch.pad(values, kNan, kNan);
    return values;
  };
  const Values x = stream(c.shape.channels), v_first = stream(c.first_layer ? 0 : c.shape.width());
  const State7 state = draw_state(random, c.batch, block, c.dtype);
  return {block,
          x,
          v_first,
          state,
          apply(c.dtype, false, c.batch, block, x, v_first, state),
          apply(c.dtype, true, c.batch, block, x, v_first, state)};
}

// A case's tensors on a device.
class Call7 : public Call {
 public:
  Call7(Device& on, const Case& c, const Reference& reference)
      : Call(on, c.dtype, c.odd, c.seed % 3 == 0), c_(c), reference_(reference) {
    const Sequences& batch = c.batch;
    for (int b = 0; c.ragged && b < batch.count; ++b) {
      const int length = batch.lengths.empty() ? batch.tokens : batch.lengths[b];
      offsets_.push_back(offsets_.back() + length);
      for (int t = 0; t < std::min(length, batch.tokens); ++t)
        sources_.push_back(b * batch.tokens + t);
    }
    if (offsets_.back() <= std::ssize(sources_)) sources_.push_back(-1);
    x_ = stream(reference.x, c.shape.channels);
    out_ = c.in_place ? x_ : output(dtype, x_.shape());
    sx_ = state(dtype, batch, {c.shape.channels}, reference.state.sx);
  }

  fastattn_rwkv_ffn7_seq_args ffn() { return shared<fastattn_rwkv_ffn7_seq_args>(); }

  fastattn_rwkv_att7_seq_args att() {
    const Block7& block = reference_.block;
    const Shape7& shape = c_.shape;
    auto args = shared<fastattn_rwkv_att7_seq_args>();
    args.x_r = floats(block.x_r), args.x_w = floats(block.x_w), args.x_v = floats(block.x_v);
    args.x_a = floats(block.x_a), args.x_g = floats(block.x_g);
    args.receptance = weights(block.receptance, 2);
    args.output = weights(block.output, 3);
    const auto halves = [&](const Pair& pair) {
      return std::pair(weights(pair.down, 4)->weight, weights(pair.up, 5)->weight);
    };
    args.w0 = floats(block.w.bias), args.a0 = floats(block.a.bias);
    std::tie(args.w1, args.w2) = halves(block.w);
    std::tie(args.a1, args.a2) = halves(block.a);
    std::tie(args.g1, args.g2) = halves(block.g);
    if (c_.first_layer) {
      v_ = output(dtype, shape_of(shape.width()));
      args.v_first_out = view(v_);
    } else {
      args.v_first = view(stream(reference_.v_first, shape.width()));
      args.v0 = floats(block.v.bias);
      std::tie(args.v1, args.v2) = halves(block.v);
    }
    args.k_k = floats(block.k_k), args.k_a = floats(block.k_a);
    args.r_k = input(kFloat, {shape.heads, shape.size}, block.r_k).view();
    args.ln_x_weight = floats(block.ln_x_weight), args.ln_x_bias = floats(block.ln_x_bias);
    wkv_ = state(kFloat, c_.batch, {shape.heads, shape.size, shape.size}, reference_.state.wkv);
    args.state = wkv_.in.view(), args.state_out = wkv_.out.view();
    return args;
  }

  void expect_results() {
    const Results7 &exact = reference_.exact, &plain = reference_.plain;
    const auto expect_stream = [&](const char* name, const Tensor& tensor, const Expected& padded) {
      if (!tensor) return;
      const int64_t width = tensor.shape().back();
      expect(name, tensor, {packed(padded.want, width, 0), packed(padded.allowed, width, 0)});
    };
    expect_stream("out", out_, judge(dtype, exact.out, plain.out));
    expect_stream("v_first_out", v_, judge(dtype, exact.v, plain.v));
    expect("sx_out", sx_.out, judge(dtype, exact.state.sx, plain.state.sx));
    const Sums& wkv = exact.state.wkv;
    expect("state_out", wkv_.out,
           apply_rule(dtype, kResultFactor, wkv.values, plain.state.wkv.values, wkv.terms));
  }

 private:
  template <class Args>
  Args shared() {
    const Block7& block = reference_.block;
    return {.struct_size = sizeof(Args),
            .x = view(x_),
            .out = view(out_),
            .ln_weight = floats(block.ln_weight),
            .ln_bias = floats(block.ln_bias),
            .x_k = floats(block.x_k),
            .key = weights(block.key, 0),
            .value = weights(block.value, 1),
            .sx = sx_.in.view(),
            .sx_out = sx_.out.view(),
            .offsets = table(c_.ragged ? offsets_ : Lengths{}).view(),
            .lengths = table(c_.ragged ? Lengths{} : c_.batch.lengths).view(),
            .slots = table(c_.batch.slots).view()};
  }

  [[nodiscard]] Shape shape_of(int width) const {
    return c_.ragged ? Shape{std::ssize(sources_), width}
                     : Shape{c_.batch.count, c_.batch.tokens, width};
  }
  // [B, T, width] in the case's layout.
  [[nodiscard]] Values packed(const Values& padded, int64_t width, double outside) const {
    if (!c_.ragged) return padded;
    Values rows;
    for (const int source : sources_) {
      for (int64_t i = 0; i < width; ++i)
        rows.push_back(source < 0 ? outside : padded[source * width + i]);
    }
    return rows;
  }
  Tensor stream(const Values& padded, int width) {
    return input(dtype, shape_of(width), packed(padded, width, kNan));
  }
  [[nodiscard]] fastattn_tensor view(const Tensor& tokens) const {
    return c_.one() ? without_time(tokens.view()) : tokens.view();
  }
  fastattn_tensor floats(const Values& values) { return vector(kFloat, values).view(); }
  const fastattn_rwkv_matrix* weights(const Weights& given, int bit) {
    return &matrix(given, (c_.transposed >> bit & 1) != 0).view;
  }

  const Case& c_;
  const Reference& reference_;
  Lengths offsets_{1}, sources_{-1};  // of a ragged batch; a row's source is its padded one
  Tensor x_, out_, v_;
  StatePair sx_, wkv_;
};

std::string run(Device& device, const Case& c, std::string& /*title*/) {
  const auto reference = cached<Reference>(c.describe(), [&] { return make_reference(c); });
  Call7 call(device, c, *reference);
  if (c.att) {
    call.run(c.one() ? kAtt7One : kAtt7Seq, call.att(), c.batch.faulty());
  } else {
    call.run(c.one() ? kFfn7One : kFfn7Seq, call.ffn(), c.batch.faulty());
  }
  call.expect_results();
  return call.errors();
}

using Cases = std::vector<Case>;

// Each case as att7, a first layer every other time, and as ffn7.
Cases of_both_kinds(const Cases& cases) {
  Cases result;
  for (Case c : cases) {
    c.first_layer = result.size() % 4 == 2;
    result.push_back(c);
    c.att = false;
    result.push_back(c);
  }
  return result;
}

void check(Device& device, const Cases& cases) {
  check_cases(device, in_every_type(of_both_kinds(cases)), run);
}

using Rwkv7Blocks = BackendTest;
FASTATTN_TEST_ON(Rwkv7Blocks, kEveryBackend);

TEST_P(Rwkv7Blocks, WeightTypesAndOrientations) {
  Cases cases;
  for (const Types& types : {Types{}, kBytes, kMixed, kFastMixed}) {
    for (const int transposed : {0, kInputMajor, kAllInputMajor}) {
      for (const Sequences& batch : {Sequences{1, 1}, {3, 1}, {2, 19}})
        cases.push_back({batch, {}, types, transposed});
    }
  }
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

TEST_P(Rwkv7Blocks, OddRanksAndWidths) {
  Cases cases;
  for (const Shape7& shape : {Shape7{37, 3, 7, {5, 1, 11, 3}},
                              {40, 1, 64, {0, 33, 8, 0}},
                              {64, 2, 65, {8, 8, 130, 8}},
                              {32, 1, 128},
                              {24, 5, 20}}) {
    for (const Sequences& batch : {Sequences{1, 1}, {2, 1}, {2, 21}})
      cases.push_back({batch, shape, cases.size() % 2 == 0 ? Types{} : kBytes});
  }
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

// Each count of rows has its own products, whose sums come in parts when they are long.
TEST_P(Rwkv7Blocks, CountsOfRows) {
  Cases cases;
  for (const int count : {1, 8, 9, 32, 33, 65}) {
    for (const Types& types : {Types{}, kBytes})
      cases.push_back({{count, 1}, {400, 9, 16, {16, 8, 136, 8}}, types});
  }
  for (const Types& types : {Types{}, kBytes})
    cases.push_back({.batch = {1, 420}, .shape = {48, 1, 32}, .types = types, .in_place = true});
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

// One token's kernel takes 2,048 inputs in a round, and needs more shared memory past 8,192.
TEST_P(Rwkv7Blocks, SanitizeOneWideToken) {
  Cases cases;
  for (const Types& types : {Types{}, kBytes}) {
    cases.push_back({.shape = {2064, 3, 16}, .types = types, .in_place = true});
    cases.push_back({.shape = {16, 515, 16}, .types = types, .seed = 2});
  }
  cases.push_back({.shape = {528, 17, 8}, .transposed = 0});
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

TEST_P(Rwkv7Blocks, StatesLengthsAndSlots) {
  Cases cases;
  for (const Carry carry :
       {Carry::kSeparate, Carry::kInPlace, Carry::kInputOnly, Carry::kOutputOnly, Carry::kNone}) {
    for (const int length : {0, 1})
      cases.push_back({.batch = {1, 1, {length}, {}, carry}, .in_place = true});
    cases.push_back({.batch = {3, 1, {1, 0, 1}, {}, carry}, .in_place = true});
    for (const bool ragged : {false, true})
      cases.push_back(
          {.batch = {3, 12, {12, 0, 1}, {}, carry}, .ragged = ragged, .in_place = true});
  }
  for (const int slot : {-1, 2}) cases.push_back({{1, 1, {}, {slot}}, {}, kBytes});
  for (const int tokens : {1, 12}) {
    for (const bool ragged : {false, true})
      cases.push_back({.batch = {3, tokens, {}, {4, -1, 0}}, .types = kBytes, .ragged = ragged});
  }
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

TEST_P(Rwkv7Blocks, KeysOfZero) {
  check_cases(device(),
              in_every_type(Cases{{.batch = {2, 1}, .zero_keys = true},
                                  {.batch = {1, 20}, .zero_keys = true}}),
              run);
}

TEST_P(Rwkv7Blocks, Faults) {
  const Cases cases{{.batch = {1, 1, {2}}},
                    {.batch = {1, 1, {}, {3}}, .types = kBytes},
                    {.batch = {3, 1, {1, 2, -1}}},
                    {.batch = {5, 1, {}, {2, -1, 0, 2, 7}}, .in_place = true},
                    {.batch = {3, 20, {21, 9, INT32_MIN}, {}, Carry::kOutputOnly}, .types = kBytes},
                    {.batch = {4, 20, {20, 9, 0, 17}, {1, 3, 1, 1}}},
                    {.batch = {4, 20, {20, 9, 0, 17}, {1, 3, 1, 6}}, .ragged = true},
                    {.batch = {3, 9, {4, 9, 10}}, .ragged = true},
                    {.batch = {3, 9, {4, 9, -2}, {}, Carry::kInPlace}, .ragged = true},
                    {.batch = {2, 0, {}, {1, 1}}}};
  check_cases(device(), in_alternate_types(of_both_kinds(cases)), run);
}

TEST_P(Rwkv7Blocks, EmptyTensors) {
  check(device(), {{{0, 1}},
                   {{0, 4}},
                   {{2, 0}},
                   {{2, 0, {}, {}, Carry::kOutputOnly}},
                   {.batch = {0, 4}, .ragged = true},
                   {.batch = {2, 0}, .ragged = true}});
}

TEST_P(Rwkv7Blocks, Sanitize) {
  Cases cases{{{1, 1}}, {{9, 1}, {}, kFastMixed, 0}, {{2, 17}, {}, kBytes}};
  for (const int tokens : {1, 13}) {
    cases.push_back({.batch = {3, tokens, {tokens, 0, 1}, {0, 1, -1}},
                     .shape = {21, 3, 5, {3, 1, 9, 2}},
                     .types = kMixed,
                     .ragged = tokens > 1,
                     .odd = true});
  }
  check(device(), cases);
}

TEST_P(Rwkv7Blocks, Property) {
  check_cases(device(), random_cases<Case>([](uint64_t seed) {
                Random random(seed);
                const int unit = random.pick({1, 16, 16});
                const auto extent = [&](int least, int most) {
                  return least + unit * random.between(0, most / unit);
                };
                Case c{draw_sequences(random, random.pick({1, 6, 20})),
                       {extent(16, 64),
                        random.between(1, 3),
                        extent(16, 32),
                        {extent(8, 16), extent(8, 16), extent(8, 32), extent(8, 16)}},
                       random.pick({Types{}, kBytes, kMixed, kFastMixed}),
                       random.pick({kInputMajor, random.between(0, kAllInputMajor)}),
                       random.chance(0.3),
                       random.chance(0.3),
                       random.chance(0.5),
                       random.chance(0.2),
                       false,
                       seed,
                       random.chance(0.7),
                       random.pick({kHalf, kBfloat, kFloat})};
                return c;
              }),
              run);
}

using Rwkv7Refusals = BackendTest;
FASTATTN_TEST_ON(Rwkv7Refusals, kEachDevice);

TEST_P(Rwkv7Refusals, Att) {
  const Case c{{2, 3, {3, 1}}};
  const Reference reference = make_reference(c);
  Call7 call(device(), c, reference);
  const fastattn_rwkv_att7_seq_args args = call.att();
  expect_refusals(
      kAtt7Seq.run, call.plan, stream(), args,
      {{"x has type bfloat16", [](auto& a) { a.x.dtype = kBfloat; }},
       {"x_g has shape [7]", [](auto& a) { a.x_g.shape[0] = 7; }},
       {"k_a has type float16", [](auto& a) { a.k_a.dtype = kHalf; }},
       {"receptance->weight has shape", [](auto& a) { a.r_k.shape[0] = 1; }},
       {"r_k has 129 channels", [](auto& a) { a.r_k.shape[1] = 129, a.r_k.strides[1] = 0; }},
       {"w2 has shape", [](auto& a) { a.w2 = a.a2; }},
       {"g1 has type uint8", [](auto& a) { a.g1.dtype = kByte; }},
       {"v0 is given, but v_first is not", [](auto& a) { a.v_first = {}; }},
       {"v2 is required", [](auto& a) { a.v2 = {}; }},
       {"v_first_out is given, but so is v_first", [](auto& a) { a.v_first_out = a.v_first; }},
       {"v_first has shape", [](auto& a) { a.v_first = a.x; }},
       {"state_out has shape", [](auto& a) { a.state_out.shape[3] = 8; }},
       {"state is given, but with slots", [](auto& a) { a.slots = a.lengths, a.sx = {}; }},
       {"offsets is given, but x of rank 3", [](auto& a) { a.offsets = a.lengths; }},
       {"offsets is required", [](auto& a) { a.x = without_time(a.x); }},
       {"overlaps", [](auto& a) { a.out.data = a.v_first.data; }}});
  EXPECT_TRUE(refused(kAtt7One.run(call.plan.get(), stream(), &args), "x has rank 3"));
  EXPECT_EQ(call.errors(), "");
}

TEST_P(Rwkv7Refusals, Ffn) {
  const Case c{.batch = {2, 3}, .ragged = true, .att = false};
  const Reference reference = make_reference(c);
  Call7 call(device(), c, reference);
  const fastattn_rwkv_ffn7_seq_args args = call.ffn();
  expect_refusals(kFfn7Seq.run, call.plan, stream(), args,
                  {{"value->weight has shape", [](auto& a) { a.value = a.key; }},
                   {"out has shape", [](auto& a) { a.out.shape[0] = 1; }},
                   {"sx has shape", [](auto& a) { a.offsets.shape[0] = 2; }},
                   {"lengths is given, but", [](auto& a) { a.lengths = a.offsets; }}});
  EXPECT_TRUE(refused(kFfn7One.run(call.plan.get(), stream(), &args), "offsets is given"));
  EXPECT_EQ(call.errors(), "");
}

}  // namespace
}  // namespace fastattn::test::rwkv
