// A forked child keeps the CPU, and is told clearly that it has lost the GPU.
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <thread>

#include "lifetime/workload.h"
#include "support/fixture.h"

namespace fastattn::test::lifetime {
namespace {

using ForkedGpu = BackendTest;
FASTATTN_TEST_ON(ForkedGpu, kOneGpuBackend);

// `body` returns what is wrong, which the child prints.
testing::AssertionResult passes_in_a_child(const std::function<std::string()>& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);  // a deadlock becomes a failure
    std::string errors;
    try {
      errors = body();
    } catch (const std::exception& error) {
      errors = text(error.what(), '\n');
    }
    std::fputs(errors.c_str(), stderr);
    _exit(errors.empty() ? 0 : 1);
  }
  int status = -1;
  if (child != -1 && waitpid(child, &status, 0) == child && status == 0) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the child's wait status is " << status;
}

// Every family on the CPU, with handles and results from before the fork.
class CpuWork {
 public:
  CpuWork() {
    for (const Workload& workload : workloads_) {
      plans_.push_back(workload.create_plan(context_.get()));
      expected_.push_back(workload.run_alone());
    }
  }

  // Runs with those handles and with new ones, and returns what is wrong.
  [[nodiscard]] std::string errors() const {
    const OwnedContext fresh = create_context(FASTATTN_BACKEND_CPU, 3);
    std::string lines;
    for (size_t i = 0; i < workloads_.size(); ++i) {
      const Workload& workload = workloads_[i];
      require(workload.run(plans_[i].get(), stream_.get()));
      lines += workload.differences(workload.take_results(), expected_[i]);
      require(
          workload.run(workload.create_plan(fresh.get()).get(), create_stream(fresh.get()).get()));
      lines += workload.differences(workload.take_results(), expected_[i]);
    }
    return lines;
  }

 private:
  std::vector<Workload> workloads_ = Workload::of_every_family(Device::cpu(), 48);
  OwnedContext context_ = create_context(FASTATTN_BACKEND_CPU, 4);
  OwnedStream stream_ = create_stream(context_.get());
  std::vector<OwnedPlan> plans_;
  std::vector<Results> expected_;
};

TEST(ForkedCpu, ChildAndGrandchildRunEveryFamily) {
  const CpuWork work;
  ASSERT_EQ(work.errors(), "");
  EXPECT_TRUE(passes_in_a_child([&] {
    const std::string own = work.errors();
    return own + passes_in_a_child([&] { return work.errors(); }).message();
  }));
  EXPECT_EQ(work.errors(), "");
}

// The child inherits neither the table of handles nor the pool of threads locked.
TEST(ForkedCpu, WhileOtherThreadsAreInTheLibrary) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "A child may inherit ASan's allocator locked";
#endif
  const CpuWork work, other;
  const std::jthread computing([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) EXPECT_EQ(other.errors(), "");
  });
  const std::jthread creating([context = Device::cpu().context()](const std::stop_token& stop) {
    while (!stop.stop_requested()) create_stream(context);
  });
  for (int repeat = 0; repeat < 8; ++repeat) {
    ASSERT_TRUE(passes_in_a_child([&] { return work.errors(); }));
  }
}

TEST_P(ForkedGpu, IsRefusedInTheChildAndUnharmedInTheParent) {
  const CpuWork cpu_work;
  const auto workloads = Workload::of_every_family(device(), 16);
  const Workload& sparse = workloads.back();  // its plan owns device memory
  const Results expected = sparse.run_alone();
  const Tensor from(device(), kFloat, {4}), to(device(), kFloat, {4});
  const OwnedContext owner = create_context(GetParam());
  const OwnedStream queue = create_stream(owner.get());
  const OwnedPlan plan = sparse.create_plan(owner.get());
  void* data = nullptr;
  require(fastattn_allocate(owner.get(), 1000, &data));
  require(sparse.run(plan.get(), queue.get()));

  EXPECT_TRUE(passes_in_a_child([&] {
    std::string errors;
    const auto expect_lost = [&](const char* call, fastattn_status status) {
      const auto result = fails(status, FASTATTN_ERROR_NO_DEVICE, "forked");
      if (!result) errors += text(call, ": ", result.message(), '\n');
    };
    fastattn_stream no_stream = nullptr;
    fastattn_context no_context = nullptr;
    void* no_data = nullptr;
    const fastattn_context_desc gpu{sizeof gpu, FASTATTN_DEVICE_CUDA};
    expect_lost("run", sparse.run(plan.get(), queue.get()));
    expect_lost("check", fastattn_stream_check(queue.get()));
    expect_lost("synchronize", fastattn_stream_synchronize(queue.get()));
    expect_lost("copy", fastattn_copy(queue.get(), &to.view(), &from.view()));
    expect_lost("allocate", fastattn_allocate(owner.get(), 1000, &no_data));
    expect_lost("create", fastattn_stream_create(owner.get(), &no_stream));
    expect_lost("wrap", fastattn_stream_wrap(owner.get(), nullptr, &no_stream));
    expect_lost("context", fastattn_context_create(&gpu, &no_context));

    require(fastattn_free(owner.get(), data));
    require(fastattn_plan_destroy(plan.get()));
    require(fastattn_stream_destroy(queue.get()));
    require(fastattn_context_destroy(owner.get()));

    int32_t count = -1;
    fastattn_backend backend = FASTATTN_BACKEND_DEFAULT;
    require(fastattn_cuda_device_count(&count));
    require(fastattn_context_backend(create_context(FASTATTN_BACKEND_DEFAULT).get(), &backend));
    if (count != 0 || backend != FASTATTN_BACKEND_CPU) {
      errors += text(count, " devices, and the default is ", backend_name(backend), '\n');
    }
    return errors + cpu_work.errors();
  }));

  require(sparse.run(plan.get(), queue.get()));
  require(fastattn_stream_synchronize(queue.get()));
  EXPECT_EQ(sparse.differences(sparse.take_results(), expected), "");
}

}  // namespace
}  // namespace fastattn::test::lifetime
