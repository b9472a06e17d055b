// What a caller of the delta rule or the short convolution may rely on besides one call's results.
#include "delta/conv.h"
#include "delta/rule.h"

namespace fastattn::test::delta {
namespace {

using DeltaContract = BackendTest;
FASTATTN_TEST_ON(DeltaContract, kEveryBackend);

TEST_P(DeltaContract, RepeatsGiveTheSameBits) {
  for (const Rule& c : with_gates({{.values = 128, .group = 2, .batch = ragged({450, 7, 90})},
                                   {.key_heads = 1, .group = 4, .batch = full(1, 1500)}}))
    expect_same_bits(device(), c);
  expect_same_bits(device(), Conv{.batch = ragged({900, 7, 390}), .float_filter = true});
}

// Forward keeps each piece's state, and backward passes the state's gradient on in place.
TEST_P(DeltaContract, SequenceCutIntoCalls) {
  const Lengths ends{70, 71, 71, 110, 190};
  for (const Rule& c :
       in_every_type(with_gates({{.batch = full(2, ends.back()), .pooled = true}}))) {
    const Reference reference = c.solve();
    const Call<Rule> call(device(), c);
    call.load(c.setup(), reference);
    std::vector<Tensor> states{call.tensors.at("state")};
    std::vector<std::pair<Rule::Forward, Rule::Backward>> pieces;
    int start = 0;
    for (const int end : ends) {
      Memory piece(device(), c.setup(), {});
      for (const auto& [name, tensor] : call.tensors)
        piece.tensors[name] = tensor.slice(1, start, end - start);
      auto& [forward, backward] = pieces.emplace_back(call.forward, call.backward);
      c.bind(piece, forward, backward);
      forward.state = states.back().view();
      states.push_back(end == ends.back() ? call.tensors.at("state_out")
                                          : Tensor(device(), kFloat, states.back().shape()));
      forward.state_out = states.back().view();
      if (end != ends.back()) backward.dstate_out = backward.dstate;
      require(Rule::kForward.run(call.plan.get(), stream(), &forward));
      start = end;
    }
    for (; !pieces.empty(); pieces.pop_back()) {
      auto& [forward, backward] = pieces.back();
      backward.forward = &forward;
      require(finished(stream(), Rule::kBackward.run(call.plan.get(), stream(), &backward)));
    }
    EXPECT_EQ(call.errors(reference), "") << c.describe();
  }
}

TEST_P(DeltaContract, PositiveDecayIsLocated) {
  for (const Rule& c :
       with_gates({{.group = 2, .batch = ragged({9, 90}), .growths = {{1, 70, 3}}}})) {
    const Call<Rule> call(device(), c);
    call.load(c.setup(), {c.draw()});
    const char* words = "log_decay is 0.5 in sequence 1, token 70, head 3";
    EXPECT_TRUE(fails(finished(stream(), call.launch_forward()), FASTATTN_ERROR_BAD_DATA, words));
    EXPECT_TRUE(fails(finished(stream(), call.launch_backward()), FASTATTN_ERROR_BAD_DATA, words));
  }
}

// The workspaces of forward and backward for the shapes of `c`, without data.
template <class Case>
std::array<uint64_t, 2> workspaces_for(const Call<Case>& model, const Case& c) {
  typename Case::Forward forward = model.saved;
  typename Case::Backward backward = model.backward;
  backward.forward = &forward;
  const auto resize = [&](auto& args, size_t first, size_t end) {
    for (size_t at = first; at < end; at += sizeof(fastattn_tensor)) {
      auto& view = *reinterpret_cast<fastattn_tensor*>(reinterpret_cast<char*>(&args) + at);
      for (const Port& port : c.ports()) {
        if (view.data == nullptr || view.data != model.view(port.name).data) continue;
        std::ranges::copy(port.shape, view.shape);
        std::fill_n(view.strides, view.rank, 0);
      }
    }
  };
  resize(forward, sizeof(uint64_t), offsetof(typename Case::Forward, offsets));
  resize(backward, offsetof(typename Case::Backward, dy),
         offsetof(typename Case::Backward, workspace));
  if (c.batch.ragged) forward.offsets.shape[0] = c.batch.size + 1;
  std::array<uint64_t, 2> bytes{};
  require(Case::kForward.workspace_size(model.plan.get(), &forward, &bytes[0]));
  require(Case::kBackward.workspace_size(model.plan.get(), &backward, &bytes[1]));
  return bytes;
}

// Grows one extent of `base`, which set(c, extent) changes.
template <class Case, class Set>
void expect_growth(const Call<Case>& model, Case base, const Lengths& extents, const Set& set) {
  std::array<uint64_t, 2> before{};
  for (const int extent : extents) {
    set(base, extent);
    const std::array<uint64_t, 2> bytes = workspaces_for(model, base);
    EXPECT_TRUE(bytes[0] >= before[0] && bytes[1] >= before[1])
        << (bytes[0] < before[0] ? "forward" : "backward") << " shrinks at " << base.describe();
    before = bytes;
  }
}

TEST_P(DeltaContract, WorkspaceNeverShrinks) {
  const Lengths counts{1, 2, 3, 8, 17, 33, 64, 67, 133, 300, 1100};
  const Lengths tokens{1, 2, 3, 16, 17, 64, 65, 384, 385, 1000, 4096, 4097, 9000, 70000};
  const Lengths sizes{1, 8, 9, 32, 63, 64, 65, 96, 128, 129, 192, 256};
  const auto grow_batch = [&](const auto& model, const auto& c) {
    expect_growth(model, c, counts, [](auto& own, int n) { own.batch.size = n; });
    expect_growth(model, c, tokens, [](auto& own, int n) { own.batch.queries.extent = n; });
  };
  for (const Batch& small : {full(1, 4), ragged({4})}) {
    for (const auto& [count, length] : {std::pair{1, 4096}, {8, 1000}, {3, 20}}) {
      const Batch batch{small.ragged, count, {length}};
      for (Rule c : with_gates({{.batch = small}})) {
        const Call<Rule> model(device(), c);
        c.batch = batch;
        grow_batch(model, c);
        expect_growth(model, c, counts, [](Rule& own, int n) { own.key_heads = n; });
        expect_growth(model, c, counts, [](Rule& own, int n) { own.group = n; });
        expect_growth(model, c, sizes, [](Rule& own, int n) { own.keys = n; });
        expect_growth(model, c, sizes, [](Rule& own, int n) { own.values = n; });
      }
      const Call<Conv> model(device(), {.batch = small});
      const Conv c{.channels = 8192, .batch = batch};
      grow_batch(model, c);
      expect_growth(model, c, tokens, [](Conv& own, int n) { own.channels = n; });
    }
  }
}

// Those that forward and backward share go through the backward call's pointer too.
template <class Case>
void expect_input_refusals(Call<Case>& call,
                           std::initializer_list<Mistake<typename Case::Forward>> mistakes) {
  expect_refusals(Case::kForward.run, call.plan, call.device.stream(), call.forward, mistakes);
  const auto backward = [&](fastattn_plan plan, fastattn_stream stream, const auto* forward) {
    auto args = call.backward;
    args.forward = forward;
    return Case::kBackward.run(plan, stream, &args);
  };
  expect_refusals(backward, call.plan, call.device.stream(), call.forward, mistakes);
  expect_refusals(backward, call.plan, call.device.stream(), call.forward,
                  {{"slots is given", [](auto& a) { a.slots = a.lengths; }},
                   {"as it was before forward", [](auto& a) { a.state_out = a.state; }}});
  expect_refusals(Case::kForward.run, call.plan, call.device.stream(), call.forward,
                  {{"overlaps itself", [](auto& a) { a.y.strides[1] = 0; }},
                   {"state_out has shape", [](auto& a) { a.state_out.shape[0] = 1; }},
                   {"with slots", [](auto& a) { a.slots = a.lengths; }},
                   {"state_out is required", [](auto& a) {
                      a.slots = a.lengths;
                      a.state = a.state_out = {};
                    }}});
}

TEST_P(DeltaContract, RuleRefusalsWriteNothing) {
  const Rule c{.keys = 8, .values = 4, .group = 2, .batch = with_lengths(5, {5, 3})};
  Call<Rule> call(device(), c);
  call.load(c.setup(), {c.draw()});
  expect_input_refusals(
      call, {{"q has type", [](auto& a) { a.q.dtype = kHalf; }},
             {"q has rank 2", [](auto& a) { a.q.rank = 2; }},
             {"q has 257 channels", [](auto& a) { a.q.shape[3] = a.k.shape[3] = 257; }},
             {"v has 0 channels", [](auto& a) { a.v.shape[3] = 0; }},
             {"k has shape", [](auto& a) { a.k.shape[2] = 1; }},
             {"v has shape", [](auto& a) { a.v.shape[1] = 4; }},
             {"v has 3 heads", [](auto& a) { a.v.shape[2] = 3; }},
             {"multiple of q's 0", [](auto& a) { a.q.shape[2] = a.k.shape[2] = 0; }},
             {"log_decay has type", [](auto& a) { a.log_decay.dtype = kHalf; }},
             {"log_decay has rank 2", [](auto& a) { a.log_decay.rank = 2; }},
             {"[B, T, Hv, K]", [](auto& a) { a.log_decay = a.v; }},
             {"beta has shape", [](auto& a) { a.beta.shape[2] = 2; }},
             {"beta", [](auto& a) { a.beta = {}; }},
             {"state has type", [](auto& a) { a.state.dtype = kBfloat; }},
             {"[B, Hv, V, K]", [](auto& a) { std::swap(a.state.shape[2], a.state.shape[3]); }},
             {"offsets is given", [](auto& a) { a.offsets = a.lengths; }},
             {"normalize", [](auto& a) { a.normalize = 2; }},
             {"scale", [](auto& a) { a.has_scale = 1, a.scale = kNan; }}});
  expect_refusals(Rule::kForward.run, call.plan, stream(), call.forward,
                  {{"y overlaps v", [](auto& a) { a.y = a.v; }}});
  expect_refusals(Rule::kBackward.run, call.plan, stream(), call.backward,
                  {{"dy has shape", [](auto& a) { a.dy.shape[2] = 1; }},
                   {"dlog_decay", [](auto& a) { a.dlog_decay = {}; }},
                   {"dbeta has type", [](auto& a) { a.dbeta.dtype = kHalf; }},
                   {"dk overlaps dq", [](auto& a) { a.dk = a.dq; }}});
  call.saved.log_decay = {};
  EXPECT_TRUE(refused(call.launch_backward(), "dlog_decay is given, but log_decay is absent"));
  EXPECT_EQ(call.stray_writes(), "");
}

TEST_P(DeltaContract, ConvolutionRefusalsWriteNothing) {
  const Conv c{.channels = 8, .batch = with_lengths(5, {5, 3})};
  Call<Conv> call(device(), c);
  call.load(c.setup(), {c.draw()});
  expect_input_refusals(call, {{"x has type", [](auto& a) { a.x.dtype = kHalf; }},
                               {"x has rank 1", [](auto& a) { a.x.rank = 1; }},
                               {"lengths is given", [](auto& a) { a.x.rank = 2; }},
                               {"offsets is given", [](auto& a) { a.offsets = a.lengths; }},
                               {"weight has shape", [](auto& a) { a.weight.shape[0] = 4; }},
                               {"weight has 9 taps", [](auto& a) { a.weight.shape[1] = 9; }},
                               {"weight has 0 taps", [](auto& a) { a.weight.shape[1] = 0; }},
                               {"bias has type", [](auto& a) { a.bias.dtype = kHalf; }},
                               {"state has type", [](auto& a) { a.state.dtype = kHalf; }},
                               {"[B, W - 1, C]", [](auto& a) { a.state.shape[1] = 2; }},
                               {"silu", [](auto& a) { a.silu = 2; }},
                               {"reserved", [](auto& a) { a.reserved = 1; }}});
  expect_refusals(Conv::kForward.run, call.plan, stream(), call.forward,
                  {{"y overlaps x", [](auto& a) { a.y = a.x; }}});
  expect_refusals(Conv::kBackward.run, call.plan, stream(), call.backward,
                  {{"dx has shape", [](auto& a) { a.dx.shape[2] = 4; }},
                   {"dweight has type", [](auto& a) { a.dweight.dtype = kHalf; }},
                   {"dbias", [](auto& a) { a.dbias = {}; }}});
  call.saved.bias = {};
  EXPECT_TRUE(refused(call.launch_backward(), "dbias is given, but bias is absent"));
  EXPECT_EQ(call.stray_writes(), "");
}

}  // namespace
}  // namespace fastattn::test::delta
