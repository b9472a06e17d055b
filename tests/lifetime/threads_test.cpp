// Eight threads on one context and plan.
#include <atomic>
#include <future>
#include <latch>
#include <optional>
#include <thread>

#include "calls/sweep.h"
#include "lifetime/workload.h"
#include "support/fixture.h"

namespace fastattn::test::lifetime {
namespace {

using Threads = BackendTest;
FASTATTN_TEST_ON(Threads, kEveryBackend);

constexpr int kThreads = 8, kCpuWorkers = 4;

// Starts body(0) to body(kThreads - 1) together, and passes on an exception.
void on_each_thread(const std::function<void(int)>& body) {
  std::latch start(kThreads);
  std::array<std::future<void>, kThreads> threads;
  for (int index = 0; index < kThreads; ++index) {
    threads[index] = std::async(std::launch::async, [&, index] {
      start.arrive_and_wait();
      body(index);
    });
  }
  for (auto& thread : threads) thread.get();
}

// Each thread has inputs of its own, so one that got another's workspace would show.
auto workloads_for_threads(Device& device, int tokens) {
  std::array<std::vector<Workload>, kThreads> workloads;
  on_each_thread(
      [&](int index) { workloads[index] = Workload::of_every_family(device, tokens, index + 1); });
  return workloads;
}

// Half of the threads share a stream too, and the rest make and destroy their own. The lone runs
// come afterwards, which leaves whatever the library does on first use to the threads.
TEST_P(Threads, ShareAContextAndAPlanOfEachFamily) {
  const auto workloads = workloads_for_threads(device(), 80);
  const OwnedContext owner = create_context(GetParam(), kCpuWorkers);
  const OwnedStream shared = create_stream(owner.get());
  const int repeats = device().is_gpu() ? 10 : 2;
  for (size_t family = 0; family < workloads[0].size(); ++family) {
    const OwnedPlan plan = workloads[0][family].create_plan(owner.get());
    on_each_thread([&](int index) {
      for (int repeat = 0; repeat < repeats; ++repeat) {
        const OwnedStream own = create_stream(owner.get());
        fastattn_stream queue = index % 2 == 0 ? shared.get() : own.get();
        require(workloads[index][family].run(plan.get(), queue));
        require(fastattn_stream_synchronize(queue));
      }
    });
    for (int index = 0; index < kThreads; ++index) {
      const Workload& workload = workloads[index][family];
      const Results together = workload.take_results();
      EXPECT_EQ(workload.differences(together, workload.run_alone()), "") << "thread " << index;
    }
  }
}

// Each thread draws a call of its own, and the streams are shared as above.
TEST_P(Threads, RunEveryOperationOnOneContext) {
  const OwnedContext owner = create_context(GetParam(), kCpuWorkers);
  const OwnedStream shared = create_stream(owner.get());
  for (const calls::Entry& entry : calls::device_entries()) {
    std::array<calls::Call, kThreads> drawn;
    std::array<std::optional<calls::Placed>, kThreads> placed;
    for (int index = 0; index < kThreads; ++index) {
      drawn[index] = draw_call(entry, calls::Choices(index), calls::Size::kTiny);
      placed[index].emplace(drawn[index], device(), nullptr, owner.get());
    }
    on_each_thread([&](int index) {
      const OwnedStream own = create_stream(owner.get());
      fastattn_stream queue = index % 2 == 0 ? shared.get() : own.get();
      require(placed[index]->launch(queue));
      require(fastattn_stream_synchronize(queue));
    });
    for (int index = 0; index < kThreads; ++index) {
      const calls::Outcome together = placed[index]->read();
      placed[index]->reset();
      const calls::Outcome alone = placed[index]->run_and_read(shared.get());
      EXPECT_EQ(compare(drawn[index], together, alone).errors, "")
          << entry.name << ", thread " << index;
    }
  }
}

TEST_P(Threads, MakePlansMemoryAndErrorsOnOneContext) {
  const auto workloads = workloads_for_threads(device(), 16);
  const OwnedContext owner = create_context(GetParam(), kCpuWorkers);
  on_each_thread([&](int index) {
    const OwnedStream queue = create_stream(owner.get());
    for (const Workload& workload : workloads[index]) {
      void* data = nullptr;
      require(fastattn_allocate(owner.get(), 1000, &data));
      const fastattn_context_desc bad{.struct_size = sizeof bad, .cpu_threads = -1 - index};
      fastattn_context none = nullptr;
      const fastattn_status refusal = fastattn_context_create(&bad, &none);
      require(workload.run(workload.create_plan(owner.get()).get(), queue.get()));
      require(fastattn_free(owner.get(), data));
      EXPECT_TRUE(refused(refusal, text("cpu_threads is ", -1 - index, ',')));
    }
    require(fastattn_stream_synchronize(queue.get()));
  });
  for (const auto& own : workloads) {
    for (const Workload& workload : own) {
      const Results together = workload.take_results();
      EXPECT_EQ(workload.differences(together, workload.run_alone()), "");
    }
  }
}

// A call that has begun ends as usual, and the next is refused. The last to end frees everything.
TEST_P(Threads, HandlesAreDestroyedUnderRunningCalls) {
  const auto workloads = workloads_for_threads(device(), 16);
  for (size_t family = 0; family < workloads[0].size(); ++family) {
    OwnedContext owner = create_context(GetParam(), kCpuWorkers);
    OwnedStream queue = create_stream(owner.get());
    OwnedPlan plan = workloads[0][family].create_plan(owner.get());
    std::atomic<int> started = 0;
    on_each_thread([&, given = plan.get(), on = queue.get()](int index) {
      const Workload& workload = workloads[index][family];
      fastattn_status status = workload.run(given, on);
      EXPECT_TRUE(succeeds(status)) << workload.name();
      if (++started == kThreads) {
        owner.reset();
        plan.reset();
        queue.reset();
      }
      while (status == FASTATTN_SUCCESS) {
        std::this_thread::yield();
        status = workload.run(given, on);
      }
      EXPECT_TRUE(bad_handle(status, "not a live handle")) << workload.name();
    });
    // A run that was cut short has only written some of the same values again.
    for (const auto& own : workloads) {
      const Results together = own[family].take_results();
      EXPECT_EQ(own[family].differences(together, own[family].run_alone()), "");
    }
  }
}

}  // namespace
}  // namespace fastattn::test::lifetime
