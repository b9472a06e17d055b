// Errors, contexts, streams and allocation.
#include <set>
#include <thread>

#include "support/fixture.h"

namespace fastattn::test {
namespace {

using Context = BackendTest;
FASTATTN_TEST_ON(Context, kEveryBackend);
using Handles = BackendTest;
FASTATTN_TEST_ON(Handles, kEachDevice);

TEST(Errors, EveryStatusHasItsOwnName) {
  std::set<std::string> names;
  for (fastattn_status status = 0; status <= FASTATTN_ERROR_INTERNAL; ++status) {
    names.insert(fastattn_status_name(status));
  }
  EXPECT_EQ(names.size(), FASTATTN_ERROR_INTERNAL + 1U);
  EXPECT_STREQ(fastattn_status_name(FASTATTN_ERROR_BAD_DATA), "FASTATTN_ERROR_BAD_DATA");
  EXPECT_FALSE(names.contains(fastattn_status_name(-1)));
}

TEST(Errors, MessageBelongsToItsThreadAndOutlastsSuccess) {
  EXPECT_TRUE(refused(fastattn_cuda_device_count(nullptr), "count is NULL"));
  std::thread([] {
    EXPECT_STREQ(fastattn_last_error(), "");
    EXPECT_TRUE(bad_handle(fastattn_stream_check(nullptr), "stream is NULL"));
  }).join();
  require(fastattn_context_destroy(nullptr));
  EXPECT_STREQ(fastattn_last_error(), "cuda_device_count: count is NULL");
}

TEST(ContextCreation, DefaultIsTheGpuIfOneIsUsable) {
  fastattn_context handle = nullptr;
  require(fastattn_context_create(nullptr, &handle));
  const OwnedContext context(handle, fastattn_context_destroy);
  fastattn_device_kind kind = 0;
  int32_t ordinal = -1;
  require(fastattn_context_device(handle, &kind, &ordinal));

  const fastattn_context_desc desc{sizeof desc, FASTATTN_DEVICE_CUDA};
  fastattn_context gpu = nullptr;
  const fastattn_status status = fastattn_context_create(&desc, &gpu);
  EXPECT_EQ(status, kind == FASTATTN_DEVICE_CUDA ? FASTATTN_SUCCESS : FASTATTN_ERROR_NO_DEVICE);
  EXPECT_EQ(ordinal, 0);
  require(fastattn_context_destroy(gpu));
}

TEST(ContextCreation, BadDescriptorsAreRefused) {
  fastattn_context context = nullptr;
  const auto create = [&](fastattn_context_desc desc) {
    desc.struct_size = sizeof desc;
    return fastattn_context_create(&desc, &context);
  };
  EXPECT_TRUE(refused(create({.device_kind = 3}), "device_kind is 3"));
  EXPECT_TRUE(refused(create({.device_ordinal = -1}), "device_ordinal"));
  EXPECT_TRUE(refused(create({.device_kind = FASTATTN_DEVICE_CPU, .device_ordinal = 1}),
                      "device_ordinal is 1"));
  EXPECT_TRUE(refused(create({.max_backend = 99}), "max_backend is 99"));
  EXPECT_TRUE(
      refused(create({.device_kind = FASTATTN_DEVICE_CUDA, .max_backend = FASTATTN_BACKEND_CPU}),
              "max_backend"));
  EXPECT_TRUE(refused(create({.cpu_threads = -1}), "cpu_threads is -1"));
  EXPECT_TRUE(refused(create({.cpu_threads = 1025}), "cpu_threads is 1025"));
  EXPECT_TRUE(refused(fastattn_context_create(nullptr, nullptr), "context is NULL"));

  int32_t count = -1;
  require(fastattn_cuda_device_count(&count));
  EXPECT_TRUE(fails(create({.device_kind = FASTATTN_DEVICE_CUDA, .device_ordinal = count}),
                    FASTATTN_ERROR_NO_DEVICE, "context_create"));
  EXPECT_EQ(context, nullptr);
}

TEST_P(Context, DescribesItself) {
  fastattn_device_kind kind = 0;
  int32_t ordinal = -1;
  fastattn_backend backend = 0;
  const char* name = "";
  require(fastattn_context_device(context(), &kind, &ordinal));
  require(fastattn_context_backend(context(), &backend));
  require(fastattn_context_device_name(context(), &name));
  EXPECT_EQ(kind, device().kind());
  EXPECT_EQ(ordinal, 0);
  EXPECT_EQ(backend, GetParam());
  EXPECT_STRNE(name, "");
  EXPECT_EQ(native_stream(stream()) != nullptr, device().is_gpu());
}

TEST_P(Handles, BadContextsAreRefused) {
  fastattn_context destroyed = stale(create_context(FASTATTN_BACKEND_CPU));
  int32_t number = 0;
  const char* name = nullptr;
  void* data = nullptr;
  fastattn_stream created = nullptr;
  for (fastattn_context bad :
       {fastattn_context{}, destroyed, reinterpret_cast<fastattn_context>(stream()),
        reinterpret_cast<fastattn_context>(&number)}) {
    EXPECT_TRUE(bad_handle(fastattn_context_device(bad, &number, &number), "context"));
    EXPECT_TRUE(bad_handle(fastattn_context_device_name(bad, &name), "context"));
    EXPECT_TRUE(bad_handle(fastattn_context_backend(bad, &number), "context"));
    EXPECT_TRUE(bad_handle(fastattn_stream_create(bad, &created), "context"));
    EXPECT_TRUE(bad_handle(fastattn_stream_wrap(bad, nullptr, &created), "context"));
    EXPECT_TRUE(bad_handle(fastattn_allocate(bad, 8, &data), "context"));
    EXPECT_TRUE(bad_handle(fastattn_free(bad, nullptr), "context"));
    EXPECT_EQ(fastattn_context_destroy(bad),
              bad == nullptr ? FASTATTN_SUCCESS : FASTATTN_ERROR_INVALID_HANDLE);
  }
  EXPECT_TRUE(number == 0 && name == nullptr && data == nullptr && created == nullptr);
}

TEST_P(Handles, BadStreamsAreRefused) {
  fastattn_stream destroyed = stale(create_stream(context()));
  const OwnedStream newer = create_stream(context());  // must not revive the destroyed handle
  void* native = nullptr;
  const fastattn_tensor tensor{};
  for (fastattn_stream bad :
       {fastattn_stream{}, destroyed, reinterpret_cast<fastattn_stream>(context())}) {
    EXPECT_TRUE(bad_handle(fastattn_stream_native(bad, &native), "stream"));
    EXPECT_TRUE(bad_handle(fastattn_stream_synchronize(bad), "stream"));
    EXPECT_TRUE(bad_handle(fastattn_stream_check(bad), "stream"));
    EXPECT_TRUE(bad_handle(fastattn_copy(bad, &tensor, &tensor), "stream"));
    EXPECT_EQ(fastattn_stream_destroy(bad),
              bad == nullptr ? FASTATTN_SUCCESS : FASTATTN_ERROR_INVALID_HANDLE);
  }
  EXPECT_TRUE(succeeds(fastattn_plan_destroy(nullptr)));
  EXPECT_TRUE(
      bad_handle(fastattn_plan_destroy(reinterpret_cast<fastattn_plan>(newer.get())), "plan"));
  EXPECT_TRUE(succeeds(fastattn_stream_synchronize(newer.get())));
}

TEST_P(Handles, NullResultsAreRefused) {
  int32_t number = 0;
  EXPECT_TRUE(refused(fastattn_context_device(context(), nullptr, &number), "device_kind is NULL"));
  EXPECT_TRUE(
      refused(fastattn_context_device(context(), &number, nullptr), "device_ordinal is NULL"));
  EXPECT_TRUE(refused(fastattn_context_device_name(context(), nullptr), "name is NULL"));
  EXPECT_TRUE(refused(fastattn_context_backend(context(), nullptr), "backend is NULL"));
  EXPECT_TRUE(refused(fastattn_stream_create(context(), nullptr), "stream is NULL"));
  EXPECT_TRUE(refused(fastattn_stream_wrap(context(), nullptr, nullptr), "stream is NULL"));
  EXPECT_TRUE(refused(fastattn_stream_native(stream(), nullptr), "native is NULL"));
  EXPECT_TRUE(refused(fastattn_allocate(context(), 8, nullptr), "data is NULL"));
  EXPECT_EQ(number, 0);
}

TEST(CpuStream, WrapsOnlyNull) {
  fastattn_context context = Device::cpu().context();
  EXPECT_EQ(native_stream(wrap_stream(context, nullptr).get()), nullptr);
  fastattn_stream stream = nullptr;
  int native = 0;
  EXPECT_TRUE(refused(fastattn_stream_wrap(context, &native, &stream), "native"));
}

TEST_P(Handles, AllocationsAreAlignedAndFreedOnce) {
  const OwnedContext other = create_context(FASTATTN_BACKEND_CPU);
  for (const uint64_t bytes : {1, 255, 257, 1 << 20}) {
    void* data = nullptr;
    require(fastattn_allocate(context(), bytes, &data));
    EXPECT_EQ(reinterpret_cast<uintptr_t>(data) % FASTATTN_WORKSPACE_ALIGNMENT, 0U);
    std::vector<uint8_t> sent(bytes, 42), received(bytes);
    device().upload(data, sent.data(), std::ssize(sent));
    device().download(received.data(), data, std::ssize(sent));
    EXPECT_TRUE(received == sent);
    EXPECT_TRUE(refused(fastattn_free(other.get(), data), "not a live allocation"));
    EXPECT_TRUE(
        refused(fastattn_free(context(), static_cast<char*>(data) + 1), "not a live allocation"));
    EXPECT_TRUE(succeeds(fastattn_free(context(), data)));
    EXPECT_TRUE(refused(fastattn_free(context(), data), "not a live allocation"));
  }
}

TEST_P(Handles, AllocatesNothingOrTooMuch) {
  int earlier = 0;
  void* data = &earlier;
  require(fastattn_allocate(context(), 0, &data));
  EXPECT_EQ(data, nullptr);
  EXPECT_TRUE(succeeds(fastattn_free(context(), nullptr)));
  EXPECT_TRUE(fails(fastattn_allocate(context(), ~uint64_t{0}, &data), FASTATTN_ERROR_OUT_OF_MEMORY,
                    "bytes"));
  EXPECT_EQ(data, nullptr);
}

// Under a leak checker this also shows that the last handle frees the memory.
TEST_P(Handles, MemoryLastsUntilTheLastHandle) {
  OwnedContext owner = create_context(GetParam());
  const OwnedStream child = create_stream(owner.get());
  void* data = nullptr;
  require(fastattn_allocate(owner.get(), sizeof(int), &data));
  owner.reset();
  const int sent = 1234;
  int received = 0;
  device().upload(data, &sent, sizeof sent);
  device().download(&received, data, sizeof received);
  EXPECT_EQ(received, sent);
}

}  // namespace
}  // namespace fastattn::test
