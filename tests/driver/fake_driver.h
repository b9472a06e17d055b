/* A libcuda.so.1 that lacks one thing, and passes all else on to the real libcuda.so. A program
 * that links it chooses what, before its first use of CUDA. */
#ifndef FASTATTN_TESTS_FAKE_DRIVER_H
#define FASTATTN_TESTS_FAKE_DRIVER_H

typedef enum fake_defect {
  FAKE_OLD, /* supports only CUDA 11.4, and needs no real driver */
  FAKE_NO_POOLS,
  FAKE_NO_TENSOR_MAPS
} fake_defect;

void fake_driver_set(fake_defect defect);
/* How many calls have met the defect. */
int fake_driver_refusals(void);

#endif
