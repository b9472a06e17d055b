// What a caller may rely on besides one call's results.
#include "wkv/call.h"

namespace fastattn::test::wkv {
namespace {

using Wkv67Contract = BackendTest;
FASTATTN_TEST_ON(Wkv67Contract, kEveryBackend);

// Runs a padded batch in pieces that end at `ends`, and judges it as one call. Forward keeps each
// piece's state, and backward passes the state's gradient on in place.
std::string run_in_pieces(Device& device, const Case& c, const Lengths& ends) {
  const Reference reference = make_reference(c);
  Call call(device, c);
  call.load(c, reference);
  std::vector<Arguments> pieces;
  std::vector<Tensor> states{call.tensors[kState]};
  int start = 0;
  for (const int end : ends) {
    Arguments& piece = pieces.emplace_back(call.forward);
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      const auto name = static_cast<Name>(i);
      if (!c.has(name) || !c.is_stream(name)) continue;
      piece[name] = call.tensors[name].slice(1, start, end - start).view();
    }
    piece[kState] = states.back().view();
    states.push_back(end == ends.back() ? call.tensors[kStateOut]
                                        : Tensor(device, kFloat, c.shape(kState)));
    piece[kStateOut] = states.back().view();
    require(launch(call.plan.get(), device.stream(), &piece));
    start = end;
  }
  ByName<Values> sums;
  for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
    piece->backward = true;
    if (piece != pieces.rbegin()) (*piece)[kDstateOut] = (*piece)[kDstate];
    require(finished(device.stream(), launch(call.plan.get(), device.stream(), &*piece)));
    for (const Name name : {kDu, kDdecay}) {
      if (!c.has(name) || c.is_stream(name)) continue;
      const Values part = call.tensors[name].read();
      sums[name].resize(part.size());
      std::ranges::transform(sums[name], part, sums[name].begin(), std::plus());
    }
  }
  for (const Name name : {kDu, kDdecay}) {
    if (!sums[name].empty()) call.tensors[name].write(sums[name]);
  }
  return call.errors(reference);
}

TEST_P(Wkv67Contract, SequenceCutIntoCalls) {
  const Case whole{
      .size = 32, .batch = full(2, 75), .float_decay = true, .float_u = true, .pooled = true};
  for (const Case& c : in_every_type(in_versions({whole}, {5, 6, 7}))) {
    EXPECT_EQ(run_in_pieces(device(), c, {21, 22, 22, 54, 75}), "") << c.describe();
  }
}

// The later runs also find the first one's leavings in their workspace.
TEST_P(Wkv67Contract, RepeatsGiveTheSameBits) {
  const Cases cases{{.size = 32, .heads = 2, .batch = ragged({450, 7, 390}), .float_u = true},
                    {.size = 32, .batch = full(12, 20), .float_decay = true, .float_u = true}};
  for (const Case& c : in_versions(cases, {5, 6, 7})) {
    const Reference inputs{draw_inputs(c)};
    Call call(device(), c);
    ByName<Values> first;
    for (int repeat = 0; repeat < 3; ++repeat) {
      call.load(c, inputs);
      ASSERT_EQ(call.run(), "") << c.describe();
      for (const Name name : kOutputs) {
        if (!c.has(name)) continue;
        const Values got = call.tensors[name].read();
        if (repeat == 0) first[name] = got;
        EXPECT_TRUE(got == first[name]) << label(name) << " differs in " << c.describe();
      }
    }
  }
}

// The workspace for `args` with the shapes of `c`, and no data.
uint64_t workspace_for(const OwnedPlan& plan, Arguments args, const Case& c) {
  for (size_t i = 0; i < args.views.size(); ++i) {
    fastattn_tensor& view = args.views[i];
    const Shape shape = c.shape(static_cast<Name>(i));
    view.data = nullptr;
    int64_t stride = 1;
    for (int axis = view.rank - 1; axis >= 0; stride *= shape[axis--]) {
      view.shape[axis] = shape[axis];
      view.strides[axis] = stride;
    }
  }
  if (c.batch.ragged) args.offsets.shape[0] = c.batch.size + 1;
  uint64_t bytes = 0;
  require(query_workspace(plan.get(), &args, &bytes));
  return bytes;
}

// Grows one extent at a time, from each of a few shapes.
void expect_growth(const Call& call, const Arguments& args, Case c) {
  const std::array<Lengths, 4> steps{
      Lengths{1, 2, 3, 4, 8, 17, 33, 64, 67, 133, 300, 1100},                    // B
      Lengths{1, 2, 3, 16, 17, 64, 384, 385, 448, 449, 1000, 4096, 4097, 9000},  // T
      Lengths{1, 2, 3, 8, 16, 32, 33, 64, 67, 133, 300, 600},                    // H
      Lengths{1, 7, 8, 9, 32, 40, 63, 64, 65, 128}};                             // N
  for (const auto& base : {std::array{1, 4096, 2, 64}, {8, 1000, 32, 64}, {3, 20, 1, 16}}) {
    for (size_t axis = 0; axis < steps.size(); ++axis) {
      uint64_t before = 0;
      for (const int extent : steps[axis]) {
        auto extents = base;
        extents[axis] = extent;
        c.batch = {c.batch.ragged, extents[0], {extents[1]}};
        c.heads = extents[2];
        c.size = extents[3];
        const uint64_t bytes = workspace_for(call.plan, args, c);
        EXPECT_GE(bytes, before) << (args.backward ? "backward" : "forward") << " shrinks as "
                                 << "BTHN"[axis] << " grows to " << c.describe();
        before = bytes;
      }
    }
  }
}

TEST_P(Wkv67Contract, WorkspaceNeverShrinks) {
  for (const Case& c : in_versions({{.batch = full(1, 4)}, {.batch = ragged({4})}}, {5, 6, 7})) {
    const Call call(device(), c);
    for (const Arguments& args : {call.forward, call.backward}) {
      EXPECT_EQ(workspace_for(call.plan, args, c), args.workspace_bytes) << c.describe();
      expect_growth(call, args, c);
    }
  }
}

TEST_P(Wkv67Contract, RefusalsWriteNothing) {
  const Case padded_case{.size = 8, .heads = 2, .batch = with_lengths(5, {5, 3})};
  for (const Case& c : in_versions({padded_case})) {
    Call call(device(), c);
    call.load(c, make_reference(c));
    for (const Arguments& args : {call.forward, call.backward}) {
      expect_refusals(launch, call.plan, stream(), args,
                      {{"r has type", [](auto& a) { a[kR].dtype = kHalf; }},
                       {"r has rank", [](auto& a) { a[kR].rank = 2; }},
                       {"129 channels", [](auto& a) { a[kR].shape[3] = 129; }},
                       {"k has shape", [](auto& a) { a[kK].shape[1] = 4; }},
                       {"v has type", [](auto& a) { a[kV].dtype = kHalf; }},
                       {"log_decay has type", [](auto& a) { a[kDecay].dtype = kHalf; }},
                       {"log_decay has shape", [](auto& a) { a[kDecay].rank = 2; }},
                       {"state has type", [](auto& a) { a[kState].dtype = kBfloat; }},
                       {"state has shape", [](auto& a) { a[kState].shape[3] = 4; }},
                       {"lengths has shape", [](auto& a) { a.lengths.shape[0] = 1; }},
                       {"offsets is given", [](auto& a) { a.offsets = a.lengths; }},
                       {"offsets is required", [](auto& a) { a[kR].rank = 3; }},
                       {c.version == 7 ? "b has shape" : "u has shape",
                        [](auto& a) { a[a.version == 7 ? kB : kU].shape[0] = 1; }}});
      if (args.workspace_bytes == 0) continue;
      expect_refusals(launch, call.plan, stream(), args,
                      {{"workspace", [](auto& a) { a.workspace_bytes = 1; }}});
    }
    expect_refusals(launch, call.plan, stream(), call.forward,
                    {{"y overlaps v", [](auto& a) { a[kY] = a[kV]; }},
                     {"overlaps itself", [](auto& a) { a[kY].strides[1] = 0; }},
                     {"state_out has shape", [](auto& a) { a[kStateOut].shape[0] = 1; }},
                     {"very same view",
                      [](auto& a) {
                        a[kStateOut] = a[kState];
                        std::swap(a[kStateOut].strides[2], a[kStateOut].strides[3]);
                      }},
                     {"with slots", [](auto& a) { a.slots = a.lengths; }},
                     {"state_out is required", [](auto& a) {
                        a.slots = a.lengths;
                        a[kState] = a[kStateOut] = {};
                      }}});
    expect_refusals(launch, call.plan, stream(), call.backward,
                    {{"slots is given", [](auto& a) { a.slots = a.lengths; }},
                     {"as it was before forward", [](auto& a) { a[kStateOut] = a[kState]; }},
                     {"dy has shape", [](auto& a) { a[kDy].shape[2] = 1; }},
                     {"dlog_decay has type", [](auto& a) { a[kDdecay].dtype = kFloat; }},
                     {"dk overlaps dr", [](auto& a) { a[kDk] = a[kDr]; }},
                     {"dstate overlaps state", [](auto& a) { a[kDstate] = a[kState]; }},
                     {"dstate_out has shape", [](auto& a) { a[kDstateOut].shape[1] = 1; }},
                     {c.version == 7 ? "da has type" : "du has type",
                      [](auto& a) { a[a.version == 7 ? kDa : kDu].dtype = kHalf; }}});
    EXPECT_EQ(call.stray_writes(), "");
  }
}

// All the streams are interleaved in one sparse buffer, where offsets pass 2^31 elements.
TEST_P(Wkv67Contract, LargeOffsetsBeyond32Bits) {
  constexpr int64_t kTokens = 34, kTokenStride = int64_t{1} << 26, kSlot = 256;
  void* memory = nullptr;
  require(fastattn_allocate(context(), 2 * kTokens * kTokenStride, &memory));
  for (const Case& c : in_versions({{.batch = ragged({kTokens})}, {.batch = ragged({32, 2})}})) {
    const Reference reference = make_reference(c);
    Call call(device(), c);
    call.load(c, reference);
    for (size_t i = 0; i < call.tensors.size(); ++i) {
      const auto name = static_cast<Name>(i);
      if (!c.has(name) || !c.is_stream(name)) continue;
      call.forward[name].data = static_cast<char*>(memory) + i * kSlot;
      call.forward[name].strides[0] = kTokenStride;
      call.backward[name] = call.forward[name];
      require(fastattn_copy(stream(), &call.forward[name], &call.tensors[name].view()));
    }
    EXPECT_EQ(call.run(), "");
    for (const Name name : kOutputs) {
      if (!c.has(name) || !c.is_stream(name)) continue;
      require(fastattn_copy(stream(), &call.tensors[name].view(), &call.forward[name]));
    }
    EXPECT_EQ(call.errors(reference), "") << c.describe();
  }
  require(fastattn_free(context(), memory));
}

}  // namespace
}  // namespace fastattn::test::wkv
