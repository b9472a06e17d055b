// A decoding step in a captured graph.
#include "support/cuda.h"

#include "rwkv/call.h"

namespace fastattn::test::rwkv {
namespace {

using RwkvCuda = BackendTest;
FASTATTN_TEST_ON(RwkvCuda, kGpuBackends);

void check_replays(Device& device, fastattn_dtype weight_type, bool pooled) {
  Random random(1);
  Call call(device, kHalf);
  Sequences batch{3, 1, {}, {0, 1, 2}};
  const Shape shape{3, 1, 64};
  const std::array types{weight_type, weight_type, weight_type, weight_type};
  const std::array blocks{draw_block(random, Kind::kAtt, 64, 64, types, kHalf),
                          draw_block(random, Kind::kFfn, 64, 256, types, kHalf)};
  const std::array there{DeviceBlock(call, blocks[0], 15), DeviceBlock(call, blocks[1], 15)};
  const Tensor x = call.output(kHalf, shape);
  std::array streams{Streams{x, x}, Streams{x, x}};
  std::array<BlockState, 2> exact_state;
  for (size_t i = 0; i < 2; ++i) {
    exact_state[i] = draw_state(random, batch, blocks[i], kHalf);
    there[i].add_state(streams[i], batch, exact_state[i]);
  }
  std::array<BlockState, 2> plain_state = exact_state;
  auto att = there[0].att(streams[0], true);
  auto ffn = there[1].ffn(streams[1], true);
  std::array<Tensor, 2> workspaces;
  if (!pooled) {
    workspaces = {give_workspace(device, kAttOne.workspace_size, call.plan, att),
                  give_workspace(device, kFfnOne.workspace_size, call.plan, ffn)};
  }
  const OwnedGraph graph = capture(device.stream(), [&] {
    const fastattn_status status = kAttOne.run(call.plan.get(), device.stream(), &att);
    return status != FASTATTN_SUCCESS ? status
                                      : kFfnOne.run(call.plan.get(), device.stream(), &ffn);
  });
  EXPECT_EQ(call.errors(), "") << "capturing ran something";
  // The pools have five rows, so the third step has a fault, as has the fourth.
  for (const Lengths& slots : {Lengths{4, 0, 2}, Lengths{0, -1, 4}, Lengths{1, 5, 0},
                               Lengths{3, 1, 3}, Lengths{2, 3, 4}}) {
    batch.slots = slots;
    BlockResults exact{Sums(random.normals(element_count(shape), kHalf))}, plain = exact;
    x.write(exact.out.values);
    for (const Streams& each : streams) each.slots.write({slots.begin(), slots.end()});
    launch_graph(graph, device.stream());
    EXPECT_EQ(status_errors(device, "rwkv_", FASTATTN_SUCCESS, batch.faulty()), "");
    for (size_t i = 0; i < 2; ++i) {
      exact = apply(kHalf, false, batch, blocks[i], exact.out.values, exact_state[i]);
      plain = apply(kHalf, true, batch, blocks[i], plain.out.values, plain_state[i]);
      exact_state[i] = exact.state;
      plain_state[i] = plain.state;
      there[i].expect_state(streams[i], exact.state, plain.state);
    }
    call.expect("x", x, judge(kHalf, exact.out, plain.out));
    ASSERT_EQ(call.errors(), "") << type_name(weight_type) << batch.describe();
  }
}

TEST_P(RwkvCuda, GraphReplaysWithNewSlots) {
  for (const bool pooled : {false, true}) {
    for (const fastattn_dtype weight_type : {kHalf, kByte})
      check_replays(device(), weight_type, pooled);
  }
}

}  // namespace
}  // namespace fastattn::test::rwkv
