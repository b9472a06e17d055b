#include "cuda/runtime/transfer.h"

#include <memory>

#include "core/error.h"
#include "core/tensor.h"
#include "cpu/copy.h"

namespace fastattn::cuda {
namespace {

bool on_host(const fastattn_tensor& tensor) { return tensor.device_kind == FASTATTN_DEVICE_CPU; }

uint64_t packed_bytes(const fastattn_tensor& tensor) {
  return element_count(tensor) * fastattn_dtype_size(tensor.dtype);
}

// A contiguous tensor of `like`'s shape and type.
fastattn_tensor packed(fastattn_tensor like, void* data) {
  like.data = data;
  make_contiguous(like);
  return like;
}

std::unique_ptr<char[]> host_buffer(uint64_t bytes) {
  return std::make_unique_for_overwrite<char[]>(bytes);
}

void copy_bytes(void* destination, const void* source, uint64_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream), "copy");
}

void finish(cudaStream_t stream) {
  check(cudaStreamSynchronize(stream), "finish the stream's work");
}

// The runtime has read pageable memory when a copy returns; pinned memory it reads later.
bool is_pageable(const void* data) {
  cudaPointerAttributes attributes{};
  check(cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  return attributes.type == cudaMemoryTypeUnregistered;
}

// Conversions run on the device, so the bytes that cross have the host tensor's type.
void upload(const fastattn_tensor& destination, const fastattn_tensor& source, Queue queue) {
  const uint64_t bytes = packed_bytes(source);
  std::unique_ptr<char[]> staged;
  if (!is_contiguous(source) || !is_pageable(source.data)) {
    staged = host_buffer(bytes);
    cpu::copy(packed(source, staged.get()), source);
  }
  const bool direct = is_contiguous(destination) && destination.dtype == source.dtype;
  const TemporaryMemory temporary(queue, direct ? 0 : bytes, TemporaryMemory::Waiting::kAllowed);
  copy_bytes(direct ? destination.data : temporary.data(), staged ? staged.get() : source.data,
             bytes, queue.stream);
  if (!direct) convert(destination, packed(source, temporary.data()), queue.stream);
}

void download(const fastattn_tensor& destination, const fastattn_tensor& source, Queue queue) {
  const uint64_t bytes = packed_bytes(destination);
  const bool direct = is_contiguous(source) && destination.dtype == source.dtype;
  const TemporaryMemory temporary(queue, direct ? 0 : bytes, TemporaryMemory::Waiting::kAllowed);
  if (!direct) convert(packed(destination, temporary.data()), source, queue.stream);
  const void* from = direct ? source.data : temporary.data();
  if (is_contiguous(destination)) {
    copy_bytes(destination.data, from, bytes, queue.stream);
    return;
  }
  const std::unique_ptr<char[]> staged = host_buffer(bytes);
  copy_bytes(staged.get(), from, bytes, queue.stream);
  finish(queue.stream);
  cpu::copy(destination, packed(destination, staged.get()));
}

void refuse_capture(cudaStream_t stream) {
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(cudaStreamIsCapturing(stream, &capture), "query the stream");
  if (capture != cudaStreamCaptureStatusNone) {
    fail(FASTATTN_ERROR_UNSUPPORTED, "a copy with a host side cannot be captured in a graph");
  }
}

}  // namespace

void transfer(const fastattn_tensor& destination, const fastattn_tensor& source, Queue queue) {
  if (on_host(destination) || on_host(source)) refuse_capture(queue.stream);
  if (on_host(destination) && on_host(source)) {
    finish(queue.stream);  // the source may be an earlier download's destination
    cpu::copy(destination, source);
  } else if (on_host(source)) {
    upload(destination, source, queue);
  } else if (on_host(destination)) {
    download(destination, source, queue);
  } else if (destination.dtype == source.dtype && is_contiguous(destination) &&
             is_contiguous(source)) {
    copy_bytes(destination.data, source.data, packed_bytes(source), queue.stream);
  } else {
    convert(destination, source, queue.stream);
  }
}

}  // namespace fastattn::cuda
