#include <gtest/gtest.h>
#include <malloc.h>

int main(int argc, char** argv) {
#ifdef __GLIBC__
  // Tensors come and go by the thousand. Keeping their pages saves faulting each one in again.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
#endif
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
