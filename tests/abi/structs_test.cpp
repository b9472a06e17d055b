// Programs built against older and newer headers keep working.
#include <cstddef>
#include <cstring>

#include "blocksparse/fused.h"

namespace fastattn::test::attention {
namespace {

static_assert(sizeof(fastattn_tensor) == 128 && sizeof(fastattn_rng) == 32, "these never change");

// A struct as a program with another header would pass it: `size` bytes, and not one more.
template <class Struct>
class Resized {
 public:
  Resized(const Struct& value, size_t size) : words_(size / 8) {
    std::memcpy(words_.data(), &value, std::min(size, sizeof value));
    words_.front() = size;
  }
  void set_last_byte() { words_.back() |= uint64_t{1} << 56; }
  [[nodiscard]] const Struct* get() const { return reinterpret_cast<const Struct*>(words_.data()); }

 private:
  std::vector<uint64_t> words_;
};

// `use` must accept `valid`, cut to `shortest` bytes or grown with zeros, and nothing else.
template <class Struct, class Use>
void expect_growable(Struct valid, size_t shortest, const Use& use) {
  EXPECT_TRUE(succeeds(use(Resized(valid, shortest).get())));
  Resized longer(valid, sizeof valid + 64);
  EXPECT_TRUE(succeeds(use(longer.get())));
  longer.set_last_byte();
  EXPECT_TRUE(
      fails(use(longer.get()), FASTATTN_ERROR_UNSUPPORTED, text("byte ", sizeof valid + 63)));
  for (const uint64_t size : {uint64_t{0}, sizeof valid - 1, ~uint64_t{7}}) {
    valid.struct_size = size;
    EXPECT_TRUE(refused(use(&valid), "struct_size"));
  }
}

TEST(Abi, VersionMatchesTheHeaders) {
  EXPECT_EQ(fastattn_version(),
            FASTATTN_VERSION_MAJOR * 10000 + FASTATTN_VERSION_MINOR * 100 + FASTATTN_VERSION_PATCH);
}

TEST(Abi, DescriptorsGrow) {
  expect_growable(fastattn_context_desc{.device_kind = FASTATTN_DEVICE_CPU},
                  offsetof(fastattn_context_desc, max_backend),
                  [](const fastattn_context_desc* desc) {
                    fastattn_context context = nullptr;
                    const fastattn_status status = fastattn_context_create(desc, &context);
                    require(fastattn_context_destroy(context));
                    return status;
                  });
  expect_growable(fastattn_attention_desc{.dtype = kFloat, .head_dim = 8},
                  offsetof(fastattn_attention_desc, causal),
                  [](const fastattn_attention_desc* desc) {
                    fastattn_plan plan = nullptr;
                    const fastattn_status status =
                        fastattn_attention_plan_create(Device::cpu().context(), desc, &plan);
                    require(fastattn_plan_destroy(plan));
                    return status;
                  });
}

TEST(Abi, ArgumentsGrow) {
  const Case c{.head_dim = 8, .batch = padded(2, 5, 7), .pooled = true};
  const auto reference = reference_for(c);
  Call call(Device::cpu(), c);
  fastattn_plan plan = call.plan.get();
  fastattn_stream stream = Device::cpu().stream();
  const size_t shortest = offsetof(fastattn_attention_forward_args, offsets_q);

  expect_growable(call.forward, shortest, [&](const fastattn_attention_forward_args* args) {
    call.out.fill(0);
    const fastattn_status status = fastattn_attention_forward(plan, stream, args);
    EXPECT_EQ(call.forward_errors(reference->expected).empty(), status == FASTATTN_SUCCESS);
    return status;
  });
  require(call.run_forward());
  const auto backward = [&](const fastattn_attention_backward_args* args) {
    call.dq.fill(0);
    const fastattn_status status = fastattn_attention_backward(plan, stream, args);
    EXPECT_EQ(call.backward_errors(reference->expected).empty(), status == FASTATTN_SUCCESS);
    return status;
  };
  expect_growable(call.backward, offsetof(fastattn_attention_backward_args, workspace), backward);
  expect_growable(call.forward, shortest, [&](const fastattn_attention_forward_args* args) {
    call.backward.forward = args;
    return backward(&call.backward);
  });

  using MaskArgs = fastattn_attention_dropout_mask_args;
  const Tensor mask(Device::cpu(), FASTATTN_DTYPE_BOOL, {1, 1, 2, 2});
  expect_growable(
      MaskArgs{.mask = mask.view()}, offsetof(MaskArgs, dropout_p),
      [&](const MaskArgs* args) { return fastattn_attention_dropout_mask(plan, stream, args); });
  EXPECT_EQ(mask.read(), Values(4, 1));
}

TEST(Abi, BlocksparseStructsGrow) {
  const blocksparse::FusedCase c{{}, {.head_dim = 8, .batch = padded(1, 20, 35), .pooled = true}};
  const auto reference = reference_for(c);
  const Tensor layout = make_layout(reference->blocks);
  using Local = fastattn_blocksparse_pattern_local_args;
  expect_growable(Local{.layout = layout.view()}, offsetof(Local, causal),
                  fastattn_blocksparse_pattern_local);
  using Desc = fastattn_blocksparse_desc;
  expect_growable(Desc{.layout = layout.view(), .block_size = 8}, sizeof(Desc),
                  [](const Desc* desc) {
                    fastattn_plan plan = nullptr;
                    const fastattn_status status =
                        fastattn_blocksparse_plan_create(Device::cpu().context(), desc, &plan);
                    require(fastattn_plan_destroy(plan));
                    return status;
                  });

  using Forward = fastattn_blocksparse_attention_forward_args;
  blocksparse::FusedCall call(Device::cpu(), c, reference->blocks, reference->inputs);
  expect_growable(call.sparse_forward, offsetof(Forward, mask), [&](const Forward* args) {
    for (const Tensor* output : {&call.out, &call.dq}) output->fill(0);
    const fastattn_status status =
        fastattn_blocksparse_attention_forward(call.sparse_plan.get(), call.device.stream(), args);
    call.sparse_backward.forward = args;
    EXPECT_EQ(call.run_backward(), status);
    EXPECT_EQ(call.errors(reference->expected).empty(), status == FASTATTN_SUCCESS);
    return status;
  });
}

}  // namespace
}  // namespace fastattn::test::attention
