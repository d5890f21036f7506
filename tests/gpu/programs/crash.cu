// Kernels for a debugger to find. usage: crash address|assert|endless
#include <cassert>
#include <string>
#include "check.h"

__global__ void address(float *x, long stride) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  x[i] = x[i == 130 ? stride : i] + 1;
}

__global__ void assertion() { assert(blockIdx.x * blockDim.x + threadIdx.x != 70); }

__global__ void endless(volatile float *x) {
  while (*x == 0) {
  }
}

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  float *x;
  CHECK(cudaMalloc(&x, 1024));
  CHECK(cudaMemset(x, 0, 1024));
  if (name == "address") address<<<4, 64>>>(x, 1l << 32);
  else if (name == "assert") assertion<<<4, 64>>>();
  else if (name == "endless") endless<<<1, 1>>>(x);
  else return 2;
  CHECK(cudaDeviceSynchronize());
}
