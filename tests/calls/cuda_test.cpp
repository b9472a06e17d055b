// Every operation on the caller's streams, in a captured graph, and on a full card.
#include "support/cuda.h"

#include <fastattn/blocksparse.h>

#include <deque>
#include <iostream>

#include "calls/sweep.h"

namespace fastattn::test::calls {
namespace {

using EveryOperationCuda = BackendTest;
FASTATTN_TEST_ON(EveryOperationCuda, kGpuBackends);

void add(Verdict& total, const char* way, const Verdict& verdict) {
  total.share = std::max(total.share, verdict.share);
  if (!verdict.errors.empty()) total.errors += text("  ", way, ":\n", verdict.errors);
}

// Atomic sums may differ in their last bits, so the results are not compared bit for bit.
Verdict judge_streams(Device& lane, Call& call, Random& /*random*/, std::string& kernels) {
  const Placed placed(call, lane);
  kernels = placed.kernels();
  const Outcome direct = placed.run_and_read(wrap_stream(lane.context(), nullptr).get());

  Verdict total;
  const OwnedCudaStream native = create_cuda_stream(cudaStreamNonBlocking);
  const OwnedStream stream = wrap_stream(lane.context(), native.get());
  placed.reset();
  require(finished(stream.get(), placed.launch(stream.get())));
  add(total, "on a non-blocking stream", compare(call, placed.read(), direct));

  placed.reset();
  const OwnedGraph graph = capture(stream.get(), [&] { return placed.launch(stream.get()); });
  // Work that went to another stream was not captured, and has run by now.
  require_cuda(cudaDeviceSynchronize());
  const Outcome captured = placed.read();
  for (size_t i = 0; i < call.buffers.size(); ++i) {
    if (captured.images[i] == call.buffers[i].image) continue;
    total.errors += text("  capturing wrote ", call.buffers[i].name, '\n');
  }
  for (const char* replay : {"in a graph", "in its second replay"}) {
    placed.reset();
    launch_graph(graph, stream.get());
    require(fastattn_stream_synchronize(stream.get()));
    add(total, replay, compare(call, placed.read(), direct));
  }
  return total;
}

// A capture in the global mode forbids other threads to allocate, so the cases take turns.
TEST_P(EveryOperationCuda, StreamsAndGraphsEqualTheDirectCall) {
  run_sweep(device(), {.rounds = 3, .serial = true}, judge_streams);
}

// Holds all the memory that the card will give.
class FullCard {
 public:
  FullCard() {
    require_cuda(cudaDeviceSynchronize());
    for (size_t bytes = size_t{1} << 37; bytes >= 1 << 16; bytes /= 2) {
      for (void* block = nullptr; cudaMalloc(&block, bytes) == cudaSuccess;) {
        blocks_.emplace_back(block, cudaFree);
      }
    }
    static_cast<void>(cudaGetLastError());  // the failures were expected
  }

 private:
  std::vector<std::unique_ptr<void, decltype(&cudaFree)>> blocks_;
};

testing::AssertionResult runs_out(fastattn_status status, std::string_view words) {
  return fails(status, FASTATTN_ERROR_OUT_OF_MEMORY, words);
}

// A plan whose tables take several megabytes.
fastattn_status create_large_plan(fastattn_context context) {
  constexpr int64_t kSide = 4096;
  Bytes present(kSide * kSide);
  for (int64_t i = 0; i < kSide; ++i) present[i * kSide + i] = 1;
  const fastattn_blocksparse_desc desc{sizeof desc,
                                       {present.data(),
                                        FASTATTN_DTYPE_UINT8,
                                        FASTATTN_DEVICE_CPU,
                                        0,
                                        3,
                                        0,
                                        {1, kSide, kSide},
                                        {0, kSide, 1}},
                                       64};
  fastattn_plan plan = nullptr;
  const fastattn_status status = fastattn_blocksparse_plan_create(context, &desc, &plan);
  EXPECT_EQ(plan != nullptr, status == FASTATTN_SUCCESS);
  return plan != nullptr ? fastattn_plan_destroy(plan) : status;
}

// A new context has an empty pool, so each step that needs a workspace finds none.
TEST_P(EveryOperationCuda, FullCardGivesAnErrorAndTheContextSurvives) {
  const OwnedContext fresh = create_context(GetParam());
  const OwnedStream own = create_stream(fresh.get());
  std::deque<Call> calls;
  std::deque<Placed> placed;
  for (const Entry& entry : device_entries()) {
    Call& call = calls.emplace_back(draw_call(entry, Choices(2), Size::kSmall));
    call.pooled = true;
    // This loads the kernels, which takes device memory too.
    require(finished(stream(), Placed(call, device()).launch(stream())));
    placed.emplace_back(call, device(), Placed::Adjust(), fresh.get());
  }

  int starved = 0;
  {
    const FullCard full;
    void* data = nullptr;
    EXPECT_TRUE(runs_out(fastattn_allocate(fresh.get(), 64 << 20, &data), "67108864 bytes"));
    EXPECT_EQ(data, nullptr);
    EXPECT_TRUE(runs_out(create_large_plan(fresh.get()), "blocksparse_plan_create"));
    for (size_t i = 0; i < calls.size(); ++i) {
      const fastattn_status status = finished(own.get(), placed[i].launch(own.get()));
      if (status == FASTATTN_SUCCESS) continue;
      EXPECT_TRUE(runs_out(status, "out of memory")) << calls[i].steps.back().name;
      ++starved;
    }
  }
  EXPECT_GT(starved, 0);
  std::cout << "  " << starved << " of " << calls.size() << " calls ran out of memory\n";

  void* data = nullptr;
  EXPECT_TRUE(succeeds(fastattn_allocate(fresh.get(), 64 << 20, &data)));
  EXPECT_TRUE(succeeds(create_large_plan(fresh.get())));
  for (size_t i = 0; i < calls.size(); ++i) {
    placed[i].reset();
    const Outcome got = placed[i].run_and_read(own.get());
    EXPECT_EQ(compare(calls[i], got, reference_outcome(calls[i])).errors, "")
        << calls[i].steps.back().name << " | " << placed[i].kernels() << '\n'
        << calls[i].describe();
  }
}

}  // namespace
}  // namespace fastattn::test::calls
