// All that NCCL's header needs of the CUDA runtime, which does not run on the stand-in driver.
#pragma once
#include <cuda.h>

typedef CUstream cudaStream_t;
typedef CUevent cudaEvent_t;
