// Paged attention in captured graphs.
#include "attention/paged_call.h"
#include "support/cuda.h"

namespace fastattn::test::attention {
namespace {

using AttentionPagedCuda = BackendTest;
FASTATTN_TEST_ON(AttentionPagedCuda, kGpuBackends);

const PagedCases kKinds{{},
                        {.plain = {.head_dim = 576, .value_dim = 512}, .latent = true},
                        {.plain = {.dtype = kBfloat, .head_dim = 128, .value_dim = 64},
                         .float8 = Float8::kScalePerHead,
                         .drafts = Drafts::kTrees,
                         .draft_extent = 98},
                        {.plain = {.value_dim = 128}, .batch_invariant = true}};

// Replays one graph on each batch, then on the last with a bad page, and again without.
void check_replays(Device& device, const std::vector<Batch>& batches, PagedCase base) {
  PagedCases cases;
  base.plain.heads = 4;
  base.plain.group = 2;
  base.plain.causal = true;
  base.max_pages = 32;
  base.pages = 64;
  for (const Batch& batch : batches) {
    base.plain.batch = batch;
    ++base.plain.seed;
    cases.push_back(base);
  }
  const PagedCase last = cases.back();
  cases.insert(cases.end(), 2, last);
  cases[cases.size() - 2].damage = {{1, 0, -1}};

  const PagedCall call(device, cases.front());
  const OwnedGraph graph = capture(device.stream(), [&] { return call.run(); });
  EXPECT_EQ(call.stray_writes(), "") << "capturing ran something";
  for (const PagedCase& c : cases) {
    call.load(c);
    launch_graph(graph, device.stream());
    std::string errors =
        status_errors(device, "attention_paged", FASTATTN_SUCCESS, !c.damage.empty());
    errors += call.errors(c);
    EXPECT_EQ(errors, "") << c.describe() << " | " << call.kernel();
  }
}

TEST_P(AttentionPagedCuda, GraphOfSingleTokensReplaysWithNewLengths) {
  for (const PagedCase& base : kKinds) {
    check_replays(device(), {padded(1, 500, {}, {500, 3, 100}), padded(1, 500, {}, {0, 400, 17})},
                  base);
  }
}

TEST_P(AttentionPagedCuda, GraphOfAMixedBatchReplaysWithNewLengths) {
  for (PagedCase base : kKinds) {
    base.workspace = base.plain.value_dim == 0;
    check_replays(device(),
                  {ragged({1, 98, 1}, {500, 130, 9}), ragged({40, 2, 58}, {40, 300, 200}),
                   ragged({1, 1, 0}, {7, 450, 0}, 49)},
                  base);
  }
}

}  // namespace
}  // namespace fastattn::test::attention
