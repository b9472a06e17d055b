#include <gtest/gtest.h>
#include <malloc.h>

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Tensors come and go by the thousand, and in a virtual machine a fresh page costs more than the
  // work done on it. So all threads share one heap, which never gives pages back.
  mallopt(M_ARENA_MAX, 1);
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  mallopt(M_TOP_PAD, 64 << 20);
#endif
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
