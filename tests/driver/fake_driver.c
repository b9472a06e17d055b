#include "fake_driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <string.h>

typedef CUresult (*Finder)(const char*, void**, int, cuuint64_t, CUdriverProcAddressQueryResult*);
typedef CUresult (*AttributeGetter)(int*, CUdevice_attribute, CUdevice);
typedef void (*Function)(void);

static fake_defect chosen;
static int refusals;
static AttributeGetter real_attribute;

void fake_driver_set(fake_defect defect) { chosen = defect; }
int fake_driver_refusals(void) { return refusals; }

static CUresult refuse(void) {
  ++refusals;
  return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult old_version(int* version) {
  ++refusals;
  *version = 11040;
  return CUDA_SUCCESS;
}

static CUresult succeed(void) { return CUDA_SUCCESS; }

static CUresult attribute_without_pools(int* value, CUdevice_attribute attribute, CUdevice device) {
  if (attribute != CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)
    return real_attribute(value, attribute, device);
  ++refusals;
  *value = 0;
  return CUDA_SUCCESS;
}

static CUresult find_real(const char* name, void** address, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult* result) {
  void* driver = dlopen("libcuda.so", RTLD_NOW | RTLD_LOCAL);
  void* symbol = driver != NULL ? dlsym(driver, "cuGetProcAddress_v2") : NULL;
  Finder find = NULL;
  memcpy((void*)&find, (const void*)&symbol, sizeof find);
  return find != NULL ? find(name, address, version, flags, result) : CUDA_ERROR_NOT_FOUND;
}

/* The runtime finds every other function through this one. */
CUresult cuGetProcAddress_v2(const char* symbol, void** pfn, int cudaVersion, cuuint64_t flags,
                             CUdriverProcAddressQueryResult* symbolStatus) {
  *pfn = NULL;
  const CUresult status = chosen == FAKE_OLD
                              ? CUDA_ERROR_NOT_FOUND
                              : find_real(symbol, pfn, cudaVersion, flags, symbolStatus);
  Function own = NULL;
  if (strcmp(symbol, "cuGetProcAddress") == 0 && cudaVersion >= 12000) {
    own = (Function)cuGetProcAddress_v2;
  } else if (chosen == FAKE_OLD) {
    if (strcmp(symbol, "cuDriverGetVersion") == 0) own = (Function)old_version;
    if (strcmp(symbol, "cuInit") == 0) own = (Function)succeed;
  } else if (strcmp(symbol,
                    chosen == FAKE_NO_POOLS ? "cuMemPoolCreate" : "cuTensorMapEncodeTiled") == 0) {
    own = (Function)refuse;
  } else if (chosen == FAKE_NO_POOLS && strcmp(symbol, "cuDeviceGetAttribute") == 0) {
    memcpy((void*)&real_attribute, (const void*)pfn, sizeof real_attribute);
    own = (Function)attribute_without_pools;
  }
  if (own == NULL) return status;
  memcpy((void*)pfn, (const void*)&own, sizeof own);
  return CUDA_SUCCESS;
}
