// att, ffn and head, alone and as a model.
#include "rwkv/call.h"

namespace fastattn::test::rwkv {
namespace {

using Types = std::array<fastattn_dtype, 4>;
constexpr Types kBytes{kByte, kByte, kByte, kByte}, kFloats{kFloat, kFloat, kFloat, kFloat};
constexpr Types kMixed{kByte, kPlanType, kFloat, kBfloat},
    kFastMixed{kPlanType, kByte, kPlanType, kByte};

struct BlockCase {
  Sequences batch;  // one token means the _one operation, for odd seeds
  int channels = 48, width = 80;
  Types types{};
  int transposed = 0;
  bool in_place = false, z = true, wide = false, odd = false, rows_alone = false;
  double scale = 1;
  uint64_t seed = 1;
  Kind kind = Kind::kAtt;
  fastattn_dtype dtype = kHalf;

  [[nodiscard]] std::string describe() const {
    constexpr std::array kNames{" att", " ffn", " head"};
    return text(type_name(dtype), kNames.at(static_cast<size_t>(kind)), batch.describe(),
                " C=", channels, " width=", width,
                " types=", shape_text({types.begin(), types.end()}), " transposed=", transposed,
                " in_place=", in_place, " z=", z, " wide=", wide, " odd=", odd, " scale=", scale,
                " seed=", seed);
  }
};

struct BlockReference {
  Block block;
  Values x;
  BlockState state;
  BlockResults exact, plain;
};

BlockReference make_reference(const BlockCase& c) {
  Random random(c.seed);
  Types types = c.types;
  for (fastattn_dtype& type : types) type = resolve(type, c.dtype);
  Block block = draw_block(random, c.kind, c.channels, c.width, types, c.wide ? kFloat : c.dtype);
  if (c.kind == Kind::kFfn) block.scale = c.scale;
  Values x = random.normals(int64_t{c.batch.count} * c.batch.tokens * c.channels, c.dtype);
  c.batch.pad(x, kNan, kNan);
  const BlockState state = draw_state(random, c.batch, block, c.dtype);
  return {block, x, state, apply(c.dtype, false, c.batch, block, x, state),
          apply(c.dtype, true, c.batch, block, x, state)};
}

// Runs each sequence by itself, without lengths, and compares it with the batch's result.
void expect_rows_alone(Call& call, const DeviceBlock& block, const BlockCase& c,
                       const BlockReference& reference, const Streams& whole, const Expected& out) {
  Streams all{whole.x, call.input(c.dtype, whole.x.shape(), Values(reference.x.size()))};
  Sequences batch = c.batch;
  batch.carry = Carry::kInPlace;
  block.add_state(all, batch, reference.state);
  for (int b = 0; b < batch.count; ++b) {
    const auto tokens = [&](const Tensor& tensor) {
      return tensor.slice(0, b, 1).slice(1, 0, batch.length(b));
    };
    const auto row = [&](const StatePair& pair) {
      return pair.in ? StatePair{pair.in.slice(0, b, 1), pair.in.slice(0, b, 1)} : pair;
    };
    block.run({.x = tokens(all.x),
               .out = tokens(all.out),
               .sx = row(all.sx),
               .wkv = {row(all.wkv[0]), row(all.wkv[1]), row(all.wkv[2])}},
              batch.length(b) == 1);
  }
  call.expect("out alone", all.out, {whole.out.read(), out.allowed});
  block.expect_state(all, reference.exact.state, reference.plain.state);
}

std::string run(Device& device, const BlockCase& c, std::string& /*title*/) {
  const auto reference = cached<BlockReference>(c.describe(), [&] { return make_reference(c); });
  const BlockResults &exact = reference->exact, &plain = reference->plain;
  Call call(device, c.dtype, c.odd, c.seed % 3 == 0);
  const DeviceBlock block(call, reference->block, c.transposed);
  const Shape shape{c.batch.count, c.batch.tokens, c.channels};
  Streams streams{call.input(c.dtype, shape, reference->x)};
  if (c.kind == Kind::kHead) {
    streams.out = call.output(c.wide ? kFloat : c.dtype, {c.batch.count, 1, c.width});
  } else {
    streams.out = c.in_place ? streams.x : call.output(c.dtype, shape);
    if (c.z) streams.z = call.output(c.dtype, shape);
  }
  block.add_state(streams, c.batch, reference->state);
  block.run(streams, c.batch.tokens == 1 && c.seed % 2 == 1, c.batch.faulty());
  const Expected out = judge(c.dtype, exact.out, plain.out);
  call.expect("out", streams.out, out);
  call.expect("z", streams.z, judge(c.dtype, exact.z, plain.z));
  block.expect_state(streams, exact.state, plain.state);
  if (c.rows_alone) expect_rows_alone(call, block, c, *reference, streams, out);
  return call.errors();
}

using Cases = std::vector<BlockCase>;

// Each case as att and ffn, and as head where it can be.
Cases of_every_kind(const Cases& cases) {
  Cases result;
  for (BlockCase c : cases) {
    for (const Kind kind : {Kind::kAtt, Kind::kFfn, Kind::kHead}) {
      c.kind = kind;
      if (kind != Kind::kHead ||
          (c.batch.tokens == 1 && c.batch.lengths.empty() && !c.batch.pooled()))
        result.push_back(c);
    }
  }
  return result;
}

void check(Device& device, const Cases& cases) {
  check_cases(device, in_every_type(of_every_kind(cases)), run);
}

using RwkvBlocks = BackendTest;
FASTATTN_TEST_ON(RwkvBlocks, kEveryBackend);

TEST_P(RwkvBlocks, WeightTypesAndOrientations) {
  Cases cases;
  for (const Types& types : {Types{}, kBytes, kFloats, kMixed, kFastMixed}) {
    for (const int transposed : {0, 15, 6}) {
      cases.push_back({.batch = {2, 1}, .types = types, .transposed = transposed});
      cases.push_back({.batch = {2, transposed == 6 ? 5 : 19},
                       .types = types,
                       .transposed = transposed,
                       .wide = true});
    }
  }
  check_cases(device(), in_alternate_types(of_every_kind(cases)), run);
}

TEST_P(RwkvBlocks, Sizes) {
  Cases cases{{{1, 530}, 16, 16},
              {{3, 1}, 37, 21, kBytes},
              {{1, 1}, 272, 1040, kBytes, 15},
              {{2, 1}, 528, 144}};
  for (const int count : {1, 8, 9, 16, 17, 32, 33})
    cases.push_back(
        {{count, 1}, 144, 48, count % 2 == 0 ? kBytes : Types{}, count % 3 == 0 ? 0 : 15});
  check_cases(device(), in_alternate_types(of_every_kind(cases)), run);
}

TEST_P(RwkvBlocks, StatesInPlaceAndScale) {
  Cases cases;
  for (const int tokens : {1, 12}) {
    for (const Carry carry : {Carry::kInPlace, Carry::kInputOnly, Carry::kOutputOnly, Carry::kNone})
      cases.push_back({.batch = {3, tokens, {tokens, 0, 1}, {}, carry},
                       .in_place = true,
                       .z = tokens == 1,
                       .scale = 0.5});
    cases.push_back({.batch = {3, tokens, {}, {4, -1, 0}}, .types = kBytes, .scale = -3});
  }
  check(device(), cases);
}

// One row's last product, with uint8 weights and 2,048 outputs, also finishes the block.
TEST_P(RwkvBlocks, SanitizeOneWideRow) {
  Cases cases;
  for (const int transposed : {0, 15})
    cases.push_back({.batch = {1, 1},
                     .channels = 2064,
                     .width = 16,
                     .types = kBytes,
                     .transposed = transposed,
                     .in_place = transposed != 0,
                     .scale = 0.5});
  for (const int length : {0, 2})
    cases.push_back({.batch = {1, 1, {length}}, .channels = 2048, .width = 16, .types = kBytes});
  cases.back().kind = Kind::kFfn;
  cases.front().kind = Kind::kFfn;
  check_cases(device(), in_alternate_types(cases), run);
}

// With float32 vectors and no z, one token's products take in the LayerNorm and the residual.
TEST_P(RwkvBlocks, SanitizeOneToken) {
  Cases cases;
  for (const Types& types : {Types{}, kBytes, kFastMixed}) {
    cases.push_back({{1, 1}, 528, 272, types, 15, true, false, true, false, false, 0.5});
    for (const Sequences& batch : {Sequences{1, 1, {0}}, {1, 1, {}, {2}}, {1, 1, {}, {3}}})
      cases.push_back({batch, 48, 80, types, 15, false, false, true});
  }
  cases.push_back({{1, 1}, 40, 72, Types{}, 0, false, false, true});
  cases = of_every_kind(cases);
  cases.push_back(
      {.channels = 16, .width = 17001, .transposed = 1, .wide = true, .kind = Kind::kHead});
  check_cases(device(), in_alternate_types(cases), run);
}

// Hopper's tiles take 16-bit weights from 33 rows on.
TEST_P(RwkvBlocks, SanitizeTiles) {
  Cases cases;
  for (const int transposed : {0, 15}) {
    for (const Types& types : {Types{}, kFastMixed})
      cases.push_back({{2, 35, {35, 3}}, 272, 144, types, transposed, true, false});
  }
  check_cases(device(), in_alternate_types(of_every_kind(cases)), run);
}

TEST_P(RwkvBlocks, SanitizeFewWideRows) {
  Cases cases{{.batch = {12}, .width = 8464, .types = kBytes, .kind = Kind::kHead}};
  for (const int transposed : {0, 15})
    cases.push_back({.batch = {3, 4, {4, 0, 1}},
                     .channels = 8464,
                     .width = 16,
                     .types = kBytes,
                     .transposed = transposed,
                     .in_place = transposed != 0});
  check_cases(device(), in_alternate_types(cases), run);
}

TEST_P(RwkvBlocks, BatchEqualsItsRowsAlone) {
  check(device(), {{.batch = {4, 40, {40, 1, 0, 13}}, .rows_alone = true},
                   {.batch = {3, 7, {2, 7, 1}}, .types = kBytes, .rows_alone = true}});
}

TEST_P(RwkvBlocks, Faults) {
  check(device(), {{.batch = {3, 1, {1, 2, -1}}},
                   {.batch = {3, 1, {}, {5, 1, INT32_MAX}}, .in_place = true},
                   {.batch = {3, 20, {21, 9, INT32_MIN}, {}, Carry::kOutputOnly}},
                   {.batch = {3, 5, {6, 3, 2}, {0, 1, 5}}, .types = kBytes}});
}

TEST_P(RwkvBlocks, EqualSlots) {
  check(device(), {{.batch = {5, 1, {}, {2, -1, 0, 2, -1}}, .in_place = true},
                   {.batch = {3, 1, {}, {0, 4, 4}}, .types = kBytes},
                   {.batch = {4, 20, {20, 9, 0, 17}, {1, 3, 1, 1}}},
                   {.batch = {2, 0, {}, {1, 1}}}});
}

TEST_P(RwkvBlocks, EmptyTensors) {
  check(device(), {{{0, 1}}, {{0, 4}}, {{2, 0}}, {{2, 0, {}, {}, Carry::kOutputOnly}}});
}

TEST_P(RwkvBlocks, Sanitize) {
  Cases cases{{.batch = {3, 13, {13, 14, 2}, {0, 1, -1}},
               .channels = 21,
               .width = 35,
               .types = kMixed,
               .odd = true}};
  for (const int count : {1, 9, 17}) {
    cases.push_back({{count, 1}, 32, 144, kFastMixed, 0});
    cases.push_back({{1, count + 1}, 32, 144, kFastMixed, 15});
  }
  cases.push_back({{33, 1}, 16, 32, kBytes});
  check(device(), cases);
}

TEST_P(RwkvBlocks, Property) {
  check_cases(device(), random_cases<BlockCase>([](uint64_t seed) {
                Random random(seed);
                const int unit = random.pick({1, 16, 16});
                const auto extent = [&] { return 16 + unit * random.between(0, 64 / unit); };
                BlockCase c{draw_sequences(random, random.pick({1, 6, 20})),
                            extent(),
                            extent(),
                            random.pick({Types{}, kBytes, kFloats, kMixed, kFastMixed}),
                            random.between(0, 15),
                            random.chance(0.5),
                            random.chance(0.5),
                            random.chance(0.5),
                            random.chance(0.2),
                            false,
                            random.pick({1.0, 0.5}),
                            seed,
                            random.pick({Kind::kAtt, Kind::kAtt, Kind::kFfn, Kind::kHead}),
                            random.pick({kHalf, kBfloat, kFloat})};
                if (c.kind == Kind::kHead) c.batch = {c.batch.count * c.batch.tokens};
                return c;
              }),
              run);
}

// Seven layers, so that the last comes after a halving. A case's `seed` picks how tokens are cut.
std::string run_model(Device& device, const BlockCase& c, std::string& /*title*/) {
  const std::array<Lengths, 3> cuts{{{36}, Lengths(36, 1), {3, 1, 19, 13}}};
  Random random(7);
  Call call(device, c.dtype, false, true);
  const Values embedded = random.normals(int64_t{c.batch.tokens} * c.channels, c.dtype);
  const Tensor x = call.input(c.dtype, {1, c.batch.tokens, c.channels}, embedded);
  const Tensor logits = call.output(kFloat, {c.batch.tokens, 1, c.width});
  Types types = c.types;
  for (fastattn_dtype& type : types) type = resolve(type, c.dtype);
  BlockResults exact{Sums(embedded)}, plain = exact;
  std::vector<std::pair<DeviceBlock, Streams>> blocks;
  std::vector<std::pair<BlockState, BlockState>> states;
  for (int i = 0; i < 14; ++i) {
    Block block = draw_block(random, i % 2 == 0 ? Kind::kAtt : Kind::kFfn, c.channels,
                             i % 2 == 0 ? c.channels : c.width, types, c.dtype, i < 12 ? 1 : 0.5);
    if (i == 11) block.scale = 0.5;
    const BlockState fresh = draw_state(random, {.carry = Carry::kNone}, block, c.dtype);
    exact = apply(c.dtype, false, c.batch, block, exact.out.values, fresh);
    plain = apply(c.dtype, true, c.batch, block, plain.out.values, fresh);
    states.emplace_back(exact.state, plain.state);
    auto& [there, streams] = blocks.emplace_back(DeviceBlock(call, block, 15, true), Streams{});
    there.add_state(streams, {.carry = Carry::kInPlace}, fresh);
  }
  int first = 0;
  for (const int tokens : cuts.at(c.seed)) {
    for (auto& [block, streams] : blocks) {
      streams.x = streams.out = x.slice(1, first, tokens);
      block.run(streams, tokens == 1);
    }
    first += tokens;
  }
  const Block head = draw_block(random, Kind::kHead, c.channels, c.width, types, c.dtype);
  const Tensor rows = call.input(c.dtype, {c.batch.tokens, 1, c.channels}, x.read());
  DeviceBlock(call, head, 15, true).run({rows, logits}, true);
  call.expect("logits", logits,
              judge(c.dtype, apply(c.dtype, false, c.batch, head, exact.out.values, {}).out,
                    apply(c.dtype, true, c.batch, head, plain.out.values, {}).out));
  for (size_t i = 0; i < blocks.size(); ++i)
    blocks[i].first.expect_state(blocks[i].second, states[i].first, states[i].second);
  return call.errors();
}

TEST_P(RwkvBlocks, WholeModel) {
  Cases cases;
  for (const Types& types : {Types{}, kBytes}) {
    for (const uint64_t cut : {0, 1, 2})
      cases.push_back({.batch = {1, 36}, .channels = 32, .width = 64, .types = types, .seed = cut});
  }
  check_cases(device(), in_alternate_types(cases), run_model);
}

}  // namespace
}  // namespace fastattn::test::rwkv
