#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/mman.h>

#include <cstdlib>

namespace {

// Tensors come and go by the thousand, and in a virtual machine a fresh page costs more than the
// work done on it. So all threads share one heap of huge pages, which never gives any back.
void keep_the_heap() {
#ifdef __GLIBC__
  if (mallopt(M_ARENA_MAX, 1) == 0) return;  // a sanitizer has replaced malloc
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  constexpr size_t kHugePage = 2 << 20, kHeap = size_t{2} << 30;
  void* heap = std::aligned_alloc(kHugePage, kHeap);
  if (heap != nullptr) madvise(heap, kHeap, MADV_HUGEPAGE);
  std::free(heap);
#endif
}

}  // namespace

int main(int argc, char** argv) {
  keep_the_heap();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
