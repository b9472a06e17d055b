// The library's own graphs, and fastattn_upload.
#include "support/graph.h"

#include <fastattn/rwkv.h>

#include <cmath>
#include <thread>

#include "support/fixture.h"
#include "support/plan.h"
#include "support/tensor.h"

namespace fastattn::test {
namespace {

constexpr fastattn_dtype kInt32 = FASTATTN_DTYPE_INT32;

testing::AssertionResult refused_in_capture(fastattn_status status) {
  return fails(status, FASTATTN_ERROR_UNSUPPORTED, "stream is capturing");
}

class Graphs : public BackendTest {
 protected:
  static fastattn_status copy(fastattn_stream on, const Tensor& to, const Tensor& from) {
    return fastattn_copy(on, &to.view(), &from.view());
  }
};
FASTATTN_TEST_ON(Graphs, kEachDevice);

TEST_P(Graphs, CallsRunInOrderAtEachLaunch) {
  const Tensor first(device(), kFloat, {2}), second(device(), kHalf, {2});
  const Tensor third(device(), kFloat, {2});
  const OwnedLibraryGraph graph = capture_calls(stream(), [&] {
    require(copy(stream(), second, first));
    return copy(stream(), third, second);
  });
  EXPECT_TRUE(second.intact() && third.intact());
  for (const Values& values : {Values{1, 2}, {3, 4}}) {
    first.write(values);
    require(fastattn_graph_launch(graph.get()));
    EXPECT_EQ(third.read(), values);
  }
}

TEST_P(Graphs, CaptureSurvivesRefusals) {
  const Tensor from(device(), kFloat, {2}), to(device(), kFloat, {2}), odd(device(), kFloat, {3});
  from.write({1, 2});
  const OwnedLibraryGraph empty = capture_calls(stream(), [] { return FASTATTN_SUCCESS; });
  const OwnedLibraryGraph graph = capture_calls(stream(), [&] {
    fastattn_tensor uploaded{};
    EXPECT_TRUE(refused(fastattn_stream_begin_capture(stream()), "capturing already"));
    EXPECT_TRUE(refused_in_capture(fastattn_stream_synchronize(stream())));
    EXPECT_TRUE(refused_in_capture(fastattn_upload(stream(), &from.view(), 0, &uploaded)));
    EXPECT_TRUE(refused_in_capture(fastattn_graph_launch(empty.get())));
    EXPECT_TRUE(refused(copy(stream(), odd, from), "destination has shape [3]"));
    return copy(stream(), to, from);
  });
  EXPECT_TRUE(succeeds(fastattn_graph_launch(empty.get())));
  EXPECT_TRUE(succeeds(fastattn_graph_launch(graph.get())));
  EXPECT_EQ(to.read(), (Values{1, 2}));
  EXPECT_TRUE(odd.intact());
}

TEST_P(Graphs, MisuseIsRefused) {
  fastattn_graph graph = nullptr;
  EXPECT_TRUE(refused(fastattn_stream_end_capture(stream(), &graph), "is not capturing"));
  require(fastattn_stream_begin_capture(stream()));
  EXPECT_TRUE(refused(fastattn_stream_end_capture(stream(), nullptr), "graph is NULL"));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(stream())));

  EXPECT_TRUE(succeeds(fastattn_graph_destroy(nullptr)));
  graph = stale(capture_calls(stream(), [] { return FASTATTN_SUCCESS; }));
  EXPECT_TRUE(bad_handle(fastattn_graph_launch(graph), "is not a live handle"));
  EXPECT_TRUE(bad_handle(fastattn_graph_launch(reinterpret_cast<fastattn_graph>(stream())),
                         "not of a graph"));
  if (!device().is_gpu()) return;
  const OwnedStream legacy = wrap_stream(context(), nullptr);
  EXPECT_TRUE(fails(fastattn_stream_begin_capture(legacy.get()), FASTATTN_ERROR_UNSUPPORTED,
                    "legacy default stream"));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(legacy.get())));
}

TEST_P(Graphs, DestroyingAHandleEndsItsCapture) {
  OwnedStream other = wrap_stream(context(), native_stream(stream()));
  require(fastattn_stream_begin_capture(other.get()));
  other.reset();
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(stream())));
}

TEST_P(Graphs, AnyThreadEndsAndLaunches) {
  const Tensor from(device(), kFloat, {2}), to(device(), kFloat, {2});
  from.write({1, 2});
  require(fastattn_stream_begin_capture(stream()));
  EXPECT_TRUE(succeeds(copy(stream(), to, from)));
  std::thread([] {
    fastattn_graph graph = nullptr;
    EXPECT_TRUE(succeeds(fastattn_stream_end_capture(stream(), &graph)));
    EXPECT_TRUE(succeeds(fastattn_graph_launch(graph)));
    EXPECT_TRUE(succeeds(fastattn_graph_destroy(graph)));
  }).join();
  EXPECT_EQ(to.read(), (Values{1, 2}));
}

// WKV-4 of one token, whose y is its v, and then a copy of that.
class GraphOfAnOperation : public Graphs {
 protected:
  OwnedLibraryGraph capture_on(fastattn_stream on) const {
    const fastattn_rwkv_desc desc{sizeof desc, kFloat};
    const OwnedPlan plan = owned_plan(fastattn_rwkv_plan_create, context(), desc);
    zero_.fill(0);
    v_.fill(2);
    length_.fill(1);
    fastattn_rwkv_wkv4_forward_args args{sizeof args};
    args.w = args.u = zero_.view();
    args.k = args.v = v_.view();
    args.y = y_.view();
    args.lengths = length_.view();
    return capture_calls(on, [&] {
      require(fastattn_rwkv_wkv4_forward(plan.get(), on, &args));
      return copy(on, copied_, y_);
    });
  }

  void SetUp() override {
    Graphs::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    for (Tensor* each : {&v_, &y_, &copied_}) *each = Tensor(device(), kFloat, {1, 1, 1});
    zero_ = Tensor(device(), kFloat, {1});
    length_ = Tensor(device(), kInt32, {1});
  }

  Tensor zero_, v_, y_, copied_, length_;
};
FASTATTN_TEST_ON(GraphOfAnOperation, kEachDevice);

TEST_P(GraphOfAnOperation, OutlivesItsPlanStreamAndArguments) {
  const OwnedLibraryGraph graph = capture_on(wrap_stream(context(), native_stream(stream())).get());
  require(fastattn_graph_launch(graph.get()));
  EXPECT_NEAR(copied_.read().at(0), 2, 1e-6);
}

TEST_P(GraphOfAnOperation, ReportsAFaultOnceAndRunsTheRest) {
  const OwnedLibraryGraph graph = capture_on(stream());
  length_.fill(2);
  copied_.fill(0);
  fastattn_status status = fastattn_graph_launch(graph.get());
  if (status == FASTATTN_SUCCESS) status = fastattn_stream_synchronize(stream());
  EXPECT_TRUE(fails(status, FASTATTN_ERROR_BAD_DATA, "rwkv_wkv4_forward found bad data: lengths"));
  EXPECT_TRUE(std::isnan(copied_.read().at(0)));
  length_.fill(1);
  EXPECT_TRUE(succeeds(fastattn_graph_launch(graph.get())));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(stream())));
  EXPECT_NEAR(copied_.read().at(0), 2, 1e-6);
}

using Upload = BackendTest;
FASTATTN_TEST_ON(Upload, kEachDevice);

TEST_P(Upload, PacksAndConverts) {
  const Values values{1, 2, 3, 4, 5, 2049};
  for (Device* place : {&Device::cpu(), &device()}) {
    const Tensor source(*place, kFloat, {2, 3}, {.order = {1, 0}, .gap = 1});
    source.write(values);
    for (const fastattn_dtype dtype : {fastattn_dtype{0}, kHalf}) {
      fastattn_tensor tensor = source.view();
      require(fastattn_upload(stream(), &tensor, dtype, &tensor));
      EXPECT_EQ(tensor.dtype, dtype == 0 ? kFloat : kHalf);
      EXPECT_EQ(tensor.device_kind, device().kind());
      EXPECT_EQ((Shape{tensor.strides[0], tensor.strides[1]}), (Shape{3, 1}));

      const Tensor read(device(), kFloat, {2, 3});
      require(fastattn_copy(stream(), &read.view(), &tensor));
      EXPECT_EQ(read.read(), (Values{1, 2, 3, 4, 5, dtype == 0 ? 2049. : 2048.}));
      EXPECT_TRUE(succeeds(fastattn_free(context(), tensor.data)));
    }
  }
}

TEST_P(Upload, EmptyTensorHasNoMemory) {
  fastattn_tensor tensor = Tensor(Device::cpu(), kFloat, {3, 0}).view();
  require(fastattn_upload(stream(), &tensor, kHalf, &tensor));
  EXPECT_EQ(tensor.data, nullptr);
  EXPECT_EQ(tensor.shape[0], 3);
}

TEST_P(Upload, RefusalWritesNothing) {
  const Tensor source(Device::cpu(), kFloat, {2});
  fastattn_tensor tensor{}, huge = source.view();
  huge.shape[0] = int64_t{1} << 55;
  huge.strides[0] = 0;
  const auto upload = [&](const fastattn_tensor* from, fastattn_dtype dtype) {
    return fastattn_upload(stream(), from, dtype, &tensor);
  };
  EXPECT_TRUE(refused(upload(nullptr, 0), "source is NULL"));
  EXPECT_TRUE(refused(upload(&source.view(), kInt32), "does not convert to int32"));
  EXPECT_TRUE(refused(upload(&source.view(), 99), "unknown dtype 99"));
  EXPECT_TRUE(refused(upload(&huge, 0), "too large"));
  EXPECT_TRUE(refused(fastattn_upload(stream(), &source.view(), 0, nullptr), "tensor is NULL"));
  EXPECT_EQ(tensor.dtype, FASTATTN_DTYPE_ABSENT);
}

}  // namespace
}  // namespace fastattn::test
