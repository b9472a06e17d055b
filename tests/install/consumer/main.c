/* A user's program. With q = 0, attention gives the mean of the values. */
#include <fastattn/fastattn.h>
#include <stdio.h>

static fastattn_tensor tokens(float* data, int64_t count) {
  const int64_t shape[] = {1, count, 1, 1};
  fastattn_tensor tensor = {0};
  fastattn_tensor_contiguous(data, FASTATTN_DTYPE_FLOAT32, FASTATTN_DEVICE_CPU, 0, 4, shape,
                             &tensor);
  return tensor;
}

int main(void) {
  float q[] = {0}, k[] = {1, 2}, v[] = {3, 5}, out[] = {0};
  const fastattn_context_desc cpu = {.struct_size = sizeof cpu, .device_kind = FASTATTN_DEVICE_CPU};
  const fastattn_attention_desc desc = {
      .struct_size = sizeof desc, .dtype = FASTATTN_DTYPE_FLOAT32, .head_dim = 1};
  const fastattn_attention_forward_args args = {.struct_size = sizeof args,
                                                .q = tokens(q, 1),
                                                .k = tokens(k, 2),
                                                .v = tokens(v, 2),
                                                .out = tokens(out, 1)};
  fastattn_context context = NULL;
  fastattn_stream stream = NULL;
  fastattn_plan plan = NULL;
  const int failed = fastattn_context_create(&cpu, &context) != FASTATTN_SUCCESS ||
                     fastattn_stream_create(context, &stream) != FASTATTN_SUCCESS ||
                     fastattn_attention_plan_create(context, &desc, &plan) != FASTATTN_SUCCESS ||
                     fastattn_attention_forward(plan, stream, &args) != FASTATTN_SUCCESS;
  if (failed) fprintf(stderr, "%s\n", fastattn_last_error());
  fastattn_plan_destroy(plan);
  fastattn_stream_destroy(stream);
  fastattn_context_destroy(context);

  printf("out is %g, and should be 4\n", out[0]);
  return failed || out[0] != 4;
}
