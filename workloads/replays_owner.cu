// A second module of `replays`, whose variables the kernels of the first reach through pointers in data.
#include "check.h"

__device__ int told_by_kernel;
__device__ int told_by_host;
__managed__ int managed_variable;

__global__ void tell_address(int **holder) { *holder = &told_by_kernel; }

int *lend_variable(int way, int **holder) {
  int *variable = &managed_variable;
  if (way == 0) CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&variable), told_by_host));
  if (way < 2) CHECK(cudaMemcpy(holder, &variable, sizeof variable, cudaMemcpyDefault));
  if (way == 2) tell_address<<<1, 1>>>(holder);
  CHECK(cudaMemcpy(&variable, holder, sizeof variable, cudaMemcpyDefault));
  return variable;
}
