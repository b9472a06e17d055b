/* driver_test old | no_pools | no_tensor_maps. It exits with 77 if it needs a GPU and finds none.
 */
#include <fastattn/fastattn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake_driver.h"

enum { kTokens = 256, kDim = 64, kCount = kTokens * kDim, kSkipped = 77 };

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "expected %s; the last error is: %s\n", what, fastattn_last_error());
  exit(EXIT_FAILURE);
}

#define REQUIRE(call) expect((call) == FASTATTN_SUCCESS, #call " to succeed")

static int says(const char* words) { return strstr(fastattn_last_error(), words) != NULL; }

static fastattn_status create_gpu_context(fastattn_context* context) {
  const fastattn_context_desc desc = {.struct_size = sizeof desc,
                                      .device_kind = FASTATTN_DEVICE_CUDA};
  return fastattn_context_create(&desc, context);
}

static void test_old_driver(void) {
  fastattn_context context = NULL;
  expect(create_gpu_context(&context) == FASTATTN_ERROR_NO_DEVICE, "no device");
  expect(says("driver supports CUDA 11.4") && says("built with CUDA 1"), "both versions");
}

/* With q = k = 0, causal attention gives the running mean of v, which is its token's number. */
static void test_attention(fake_defect defect) {
  fastattn_context context = NULL;
  fastattn_stream stream = NULL;
  fastattn_plan plan = NULL;
  REQUIRE(create_gpu_context(&context));
  fastattn_backend backend = 0;
  REQUIRE(fastattn_context_backend(context, &backend));
  if (defect == FAKE_NO_TENSOR_MAPS && backend != FASTATTN_BACKEND_SM90) exit(kSkipped);
  REQUIRE(fastattn_stream_create(context, &stream));
  const fastattn_attention_desc desc = {
      .struct_size = sizeof desc, .dtype = FASTATTN_DTYPE_FLOAT16, .head_dim = kDim, .causal = 1};
  REQUIRE(fastattn_attention_plan_create(context, &desc, &plan));

  static float values[kCount];
  const int64_t shape[] = {1, kTokens, 1, kDim};
  fastattn_tensor host, tensors[3];
  REQUIRE(fastattn_tensor_contiguous(values, FASTATTN_DTYPE_FLOAT32, FASTATTN_DEVICE_CPU, 0, 4,
                                     shape, &host));
  for (int i = 0; i < 3; ++i) {
    tensors[i] = host;
    tensors[i].dtype = desc.dtype;
    tensors[i].device_kind = FASTATTN_DEVICE_CUDA;
    REQUIRE(fastattn_allocate(context, kCount * sizeof(uint16_t), &tensors[i].data));
  }
  REQUIRE(fastattn_copy(stream, &tensors[0], &host));
  for (int token = 0; token < kTokens; ++token) {
    for (int d = 0; d < kDim; ++d) values[token * kDim + d] = (float)token;
  }
  REQUIRE(fastattn_copy(stream, &tensors[1], &host));

  fastattn_attention_forward_args args = {.struct_size = sizeof args,
                                          .q = tensors[0],
                                          .k = tensors[0],
                                          .v = tensors[1],
                                          .out = tensors[2]};
  if (defect == FAKE_NO_POOLS) {
    expect(fastattn_attention_forward(plan, stream, &args) == FASTATTN_ERROR_UNSUPPORTED &&
               says("give a workspace"),
           "a request for a workspace");
    REQUIRE(fastattn_attention_forward_workspace_size(plan, &args, &args.workspace_bytes));
    REQUIRE(fastattn_allocate(context, args.workspace_bytes, &args.workspace));
  }
  REQUIRE(fastattn_attention_forward(plan, stream, &args));
  REQUIRE(fastattn_copy(stream, &host, &args.out));
  REQUIRE(fastattn_stream_synchronize(stream));
  for (int token = 0; token < kTokens; ++token) {
    for (int d = 0; d < kDim; ++d) expect(2 * values[token * kDim + d] == (float)token, "the mean");
  }
  REQUIRE(fastattn_plan_destroy(plan));
  REQUIRE(fastattn_stream_destroy(stream));
  REQUIRE(fastattn_context_destroy(context));
}

int main(int argc, char** argv) {
  expect(argc == 2, "one argument");
  if (strcmp(argv[1], "old") == 0) {
    fake_driver_set(FAKE_OLD);
    test_old_driver();
  } else {
    const fake_defect defect =
        strcmp(argv[1], "no_pools") == 0 ? FAKE_NO_POOLS : FAKE_NO_TENSOR_MAPS;
    fake_driver_set(defect);
    int32_t devices = 0;
    REQUIRE(fastattn_cuda_device_count(&devices));
    if (devices == 0) return getenv("FASTATTN_REQUIRE_GPU") != NULL ? EXIT_FAILURE : kSkipped;
    test_attention(defect);
  }
  expect(fake_driver_refusals() > 0, "a call to meet the defect");
  return EXIT_SUCCESS;
}
