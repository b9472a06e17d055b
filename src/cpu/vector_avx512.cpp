#include "cpu/vector_body.h"

constinit const fastattn::cpu::VectorKernels fastattn::cpu::kAvx512Kernels = kKernels;
