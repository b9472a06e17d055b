// Every operation, with one tensor stretched until its offsets pass 2^31 elements.
#include <sys/mman.h>

#include "calls/sweep.h"

namespace fastattn::test::calls {
namespace {

using EveryOperationStrides = BackendTest;
FASTATTN_TEST_ON(EveryOperationStrides, kEveryBackend);

constexpr int64_t kFar = int64_t{1} << 31;
constexpr int kWidestElement = 4;
constexpr uint64_t kRoom = (kFar + kFar / 8) * kWidestElement;

// On the CPU only the pages that are touched take memory.
std::shared_ptr<uint8_t> reserve_room(Device& device) {
  if (device.is_gpu()) return device.allocate_once(kRoom);
  void* room = mmap(nullptr, kRoom, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) throw std::runtime_error("cannot map the room for a stretched tensor");
  madvise(room, kRoom, MADV_NOHUGEPAGE);
  return {static_cast<uint8_t*>(room), [](uint8_t* mapped) { munmap(mapped, kRoom); }};
}

// One axis of one buffer. A struct may view the axes in another order, so its stride names it.
struct Stretch {
  int buffer;
  int64_t stride;

  void apply(fastattn_tensor& view, void* room) const {
    view.data = room;
    for (int axis = 0; axis < view.rank; ++axis) {
      if (view.shape[axis] < 2 || view.strides[axis] != stride) continue;
      view.strides[axis] = (kFar / (view.shape[axis] - 1) / 256 + 1) * 256;
    }
  }
};

std::vector<Stretch> list_stretches(const Call& call) {
  std::vector<Stretch> stretches;
  for (int i = 0; i < std::ssize(call.buffers); ++i) {
    const fastattn_tensor& view = call.buffers[i].view;
    const bool repeats = view.rank > 0 && view.strides[0] == 0;
    if (call.buffers[i].on_host || repeats || count_elements(view) == 0 ||
        fastattn_dtype_size(view.dtype) > kWidestElement) {
      continue;
    }
    for (int axis = 0; axis < view.rank; ++axis) {
      // A stretched row rules the tuned kernels out, so the other axes go first.
      if (view.shape[axis] < 2 || (axis > 0 && view.strides[axis] == 1 && i % 4 != 0)) continue;
      // Each step of the axis passes over the whole of the compact tensor.
      if (span_bytes(view) * view.shape[axis] < kFar) stretches.push_back({i, view.strides[axis]});
    }
  }
  return stretches;
}

TEST_P(EveryOperationStrides, OffsetsBeyond32Bits) {
  const std::shared_ptr<uint8_t> room = reserve_room(device());
  const Sweep sweep{.rounds = device().is_gpu() ? 10 : 2,
                    .suits = [](const Call& call) { return !list_stretches(call).empty(); },
                    .serial = true};
  run_sweep(device(), sweep, [&](Device& lane, Call& call, Random& random, std::string& kernels) {
    const std::vector<Stretch> stretches = list_stretches(call);
    const Stretch stretch = stretches[random.bits() % stretches.size()];
    const Placed placed(call, lane, [&](int buffer, fastattn_tensor& view) {
      if (buffer == stretch.buffer) stretch.apply(view, room.get());
    });
    kernels = placed.kernels();
    const fastattn_tensor compact = placed.view(stretch.buffer);
    fastattn_tensor stretched = compact;
    stretch.apply(stretched, room.get());

    require(fastattn_copy(lane.stream(), &stretched, &compact));
    require(placed.launch(lane.stream()));
    require(finished(lane.stream(), fastattn_copy(lane.stream(), &compact, &stretched)));
    if (!lane.is_gpu()) madvise(room.get(), kRoom, MADV_DONTNEED);
    Verdict verdict = compare(call, placed.read(), reference_outcome(call));
    if (!verdict.errors.empty()) {
      verdict.errors += text("  with the stride ", stretch.stride, " of ",
                             call.buffers[stretch.buffer].name, " stretched\n");
    }
    return verdict;
  });
}

}  // namespace
}  // namespace fastattn::test::calls
