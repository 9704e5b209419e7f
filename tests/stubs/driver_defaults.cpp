// Every function that Kiln asks of the driver succeeds and does nothing, unless driver.cpp defines it.
#include "cuda/runtime/driver.h"

#define KILN_QUOTE(name) #name
#define KILN_SUCCEED(name)                                    \
  [[gnu::weak]] CUresult stub_##name() asm(KILN_QUOTE(name)); \
  CUresult stub_##name() { return CUDA_SUCCESS; }
KILN_DRIVER_FUNCTIONS(KILN_SUCCEED)
