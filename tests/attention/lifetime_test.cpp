// Handles that go away under running work, threads, and fork.
#include <sys/wait.h>
#include <unistd.h>

#include <future>
#include <list>

#include "attention/check.h"

namespace fastattn::test::attention {
namespace {

using AttentionLifetime = BackendTest;
FASTATTN_TEST_ON(AttentionLifetime, kEveryBackend);

const Case kCase{.head_dim = 32,
                 .heads = 4,
                 .group = 2,
                 .batch = ragged({130, 9, 200}),
                 .dropout_p = 0.1,
                 .pooled = true};

TEST_P(AttentionLifetime, HandlesAreDestroyedInAnyOrderWithWorkInFlight) {
  std::array order{0, 1, 2};
  do {
    OwnedContext owner = create_context(GetParam());
    OwnedStream queue = create_stream(owner.get());
    Call call(device(), kCase, owner.get());
    for (int repeat = 0; repeat < (device().is_gpu() ? 20 : 1); ++repeat) {
      require(call.run_forward(queue.get()));
      require(call.run_backward(queue.get()));
    }
    for (const int handle : order) {
      if (handle == 0) require(fastattn_context_destroy(owner.release()));
      if (handle == 1) require(fastattn_stream_destroy(queue.release()));
      if (handle == 2) require(fastattn_plan_destroy(call.plan.release()));
    }
    // Releasing the last handle has waited for the device.
    EXPECT_EQ(call.errors(reference_for(kCase)->expected), "") << order[0] << order[1] << order[2];
  } while (std::ranges::next_permutation(order).found);
}

TEST_P(AttentionLifetime, ChildrenKeepTheirContextAlive) {
  OwnedContext owner = create_context(GetParam());
  const OwnedStream queue = create_stream(owner.get());
  const Call call(device(), kCase, owner.get());
  owner.reset();
  require(call.run_forward(queue.get()));
  require(call.run_backward(queue.get()));
  require(fastattn_stream_synchronize(queue.get()));
  EXPECT_EQ(call.errors(reference_for(kCase)->expected), "");
}

// All threads share a plan. Half share a stream too, and the rest make their own.
TEST_P(AttentionLifetime, ThreadsShareHandles) {
  const OwnedPlan plan = create_plan(context(), kCase);
  Cases cases(6, kCase);
  std::list<Call> calls;
  for (Case& c : cases) {
    c.seed += calls.size();
    calls.emplace_back(device(), c);
  }
  std::vector<std::future<void>> threads;
  for (const Call& call : calls) {
    threads.push_back(std::async(std::launch::async, [&, shares = threads.size() % 2 == 0] {
      for (int repeat = 0; repeat < 4; ++repeat) {
        const OwnedStream own = create_stream(context());
        fastattn_stream queue = shares ? stream() : own.get();
        require(fastattn_attention_forward(plan.get(), queue, &call.forward));
        require(fastattn_attention_backward(plan.get(), queue, &call.backward));
        require(fastattn_stream_synchronize(queue));
      }
    }));
  }
  for (auto& thread : threads) thread.get();
  auto call = calls.begin();
  for (const Case& c : cases) EXPECT_EQ(call++->errors(reference_for(c)->expected), "");
}

// Returns what is wrong.
std::string run_on_cpu(fastattn_context context, const Reference& reference) {
  const OwnedStream queue = create_stream(context);
  const Call call(Device::cpu(), kCase, reference.inputs, context);
  require(call.run_forward(queue.get()));
  require(call.run_backward(queue.get()));
  return call.errors(reference.expected);
}

TEST(AttentionCpu, AnyNumberOfThreads) {
  for (const int threads : {1, 2, 3, 40}) {
    const OwnedContext context = create_context(FASTATTN_BACKEND_CPU, threads);
    EXPECT_EQ(run_on_cpu(context.get(), *reference_for(kCase)), "") << threads << " threads";
  }
}

// The parent's worker threads exist by then, and do not in the child.
TEST(AttentionCpu, WorksInAForkedChild) {
  const auto reference = reference_for(kCase);
  const OwnedContext context = create_context(FASTATTN_BACKEND_CPU, 4);
  ASSERT_EQ(run_on_cpu(context.get(), *reference), "");
  const pid_t child = fork();
  ASSERT_NE(child, -1);
  if (child == 0) {
    alarm(60);  // a deadlock becomes a failure
    try {
      const OwnedContext fresh = create_context(FASTATTN_BACKEND_CPU, 3);
      const std::string errors =
          run_on_cpu(context.get(), *reference) + run_on_cpu(fresh.get(), *reference);
      _exit(errors.empty() ? 0 : 1);
    } catch (const std::exception&) {
      _exit(2);
    }
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(run_on_cpu(context.get(), *reference), "");
}

}  // namespace
}  // namespace fastattn::test::attention
