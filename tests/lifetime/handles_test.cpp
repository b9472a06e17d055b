// Handles go in any order, and take all their memory with them.
#include <dlfcn.h>
#include <malloc.h>
#include <unistd.h>

#include <fstream>
#include <iostream>

#include "lifetime/workload.h"
#include "support/fixture.h"
#ifdef FASTATTN_HAS_CUDA
#include "support/cuda.h"
#endif

namespace fastattn::test::lifetime {
namespace {

using Destruction = BackendTest;
FASTATTN_TEST_ON(Destruction, kEveryBackend);
using Cycles = BackendTest;
FASTATTN_TEST_ON(Cycles, kEveryBackend);

TEST_P(Destruction, InAnyOrderWithWorkInFlight) {
  const auto workloads = Workload::of_every_family(device(), 48);
  std::vector<Results> expected;
  expected.reserve(workloads.size());
  for (const Workload& workload : workloads) expected.push_back(workload.run_alone());

  std::string order = "cps";  // context, plans, stream
  do {
    OwnedContext owner = create_context(GetParam());
    OwnedStream queue = create_stream(owner.get());
    std::vector<OwnedPlan> plans;
    plans.reserve(workloads.size());
    for (const Workload& workload : workloads) plans.push_back(workload.create_plan(owner.get()));
    if (order.front() == 'c') stale(std::move(owner));  // its children keep it alive
    for (int repeat = 0; repeat < (device().is_gpu() ? 5 : 1); ++repeat) {
      for (size_t i = 0; i < plans.size(); ++i)
        require(workloads[i].run(plans[i].get(), queue.get()));
    }
    for (const char handle : order) {
      if (handle == 'c') require(fastattn_context_destroy(owner.release()));
      if (handle == 's') require(fastattn_stream_destroy(queue.release()));
      if (handle != 'p') continue;
      for (OwnedPlan& plan : plans) require(fastattn_plan_destroy(plan.release()));
    }
    // Releasing the last handle has waited for the device.
    for (size_t i = 0; i < workloads.size(); ++i) {
      EXPECT_EQ(workloads[i].differences(workloads[i].take_results(), expected[i]), "") << order;
    }
  } while (std::ranges::next_permutation(order).found);
}

// Bytes in use.
struct Memory {
  int64_t heap = 0, resident = 0, device = 0;
};

Memory measure([[maybe_unused]] const Device& device) {
  Memory memory;
  // A sanitizer replaces malloc, and keeps freed blocks resident.
  if (void* count = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes")) {
    memory.heap = reinterpret_cast<size_t (*)()>(count)();
  } else {
    int64_t mapped = 0, pages = 0;
    EXPECT_TRUE(std::ifstream("/proc/self/statm") >> mapped >> pages);
    memory.resident = pages * sysconf(_SC_PAGESIZE);
    const struct mallinfo2 heap = mallinfo2();
    memory.heap = heap.uordblks + heap.hblkhd;
  }
#ifdef FASTATTN_HAS_CUDA
  if (device.is_gpu()) {
    size_t unused = 0, total = 0;
    require_cuda(cudaMemGetInfo(&unused, &total));
    memory.device = total - unused;
  }
#endif
  return memory;
}

// Makes a stream and a plan, runs, and destroys them. The families take turns. Most cycles make one
// call, so that they are quick, and every tenth round runs the whole step.
void cycle(const std::vector<Workload>& workloads, fastattn_context context, int64_t index) {
  const Workload& workload = workloads[index % workloads.size()];
  const OwnedStream queue = create_stream(context);
  const OwnedPlan plan = workload.create_plan(context);
  const bool whole = index / workloads.size() % 10 == 0;
  require(whole ? workload.run(plan.get(), queue.get())
                : workload.run_first_call(plan.get(), queue.get()));
  require(fastattn_stream_synchronize(queue.get()));
}

// The allowances are fixed, so more cycles find smaller leaks. They cover malloc's caches, and on a
// GPU the driver's own tables.
void expect_flat_memory(const Device& device, int64_t warm_up, int64_t cycles,
                        const std::function<void(int64_t)>& run) {
  for (int64_t index = 0; index < warm_up; ++index) run(index);
  measure(device);  // the tests' own CUDA runtime starts here
  const Memory before = measure(device);
  Memory growth;
  std::string history;
  constexpr int kParts = 4;
  for (int64_t part = 1, index = 0; part <= kParts; ++part) {
    for (; index < cycles * part / kParts; ++index) run(index);
    const Memory now = measure(device);
    growth = {now.heap - before.heap, now.resident - before.resident, now.device - before.device};
    history += text("  bytes gained after ", index, " cycles: heap ", growth.heap, ", resident ",
                    growth.resident, ", device ", growth.device, '\n');
  }
  if (setting("FASTATTN_TEST_CYCLES") != 0) std::cout << history;
  EXPECT_LE(growth.heap, device.is_gpu() ? 2 << 20 : 64 << 10) << history;
  EXPECT_LE(growth.resident, 16 << 20) << history;
  EXPECT_LE(growth.device, 4 << 20) << history;
}

// With more, the caches of whichever workers happen to run would blur the count.
constexpr int kOneCpuThread = 1;

int64_t cycle_count() { return setting("FASTATTN_TEST_CYCLES", 1200); }

TEST_P(Cycles, OfStreamsAndPlansKeepMemoryFlat) {
  const auto workloads = Workload::of_every_family(device(), 16);
  const OwnedContext owner = create_context(GetParam(), kOneCpuThread);
  expect_flat_memory(device(), 120, cycle_count(),
                     [&](int64_t index) { cycle(workloads, owner.get(), index); });
}

// A GPU context maps memory and waits for the device, so it gets a share of the cycles.
TEST_P(Cycles, OfContextsKeepMemoryFlat) {
  const auto workloads = Workload::of_every_family(device(), 16);
  const bool gpu = device().is_gpu();
  expect_flat_memory(device(), gpu ? 6 : 120, gpu ? 6 + cycle_count() / 500 : cycle_count(),
                     [&](int64_t index) {
                       const OwnedContext owner = create_context(GetParam(), kOneCpuThread);
                       void* never_freed = nullptr;
                       require(fastattn_allocate(owner.get(), 1 << 20, &never_freed));
                       cycle(workloads, owner.get(), index);
                     });
}

}  // namespace
}  // namespace fastattn::test::lifetime
