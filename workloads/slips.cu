// Three kernels with one fault each, and the same kernels without it.
// usage: slips [fixed]
#include <cstring>
#include "check.h"

static const int BLOCKS = 4224, THREADS = 256, TURNS = 256, LIVE_VALUES = 64;

__device__ __forceinline__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__device__ __forceinline__ void mix_many(float *out, float factor) {
  float values[LIVE_VALUES];
#pragma unroll
  for (int i = 0; i < LIVE_VALUES; i++) values[i] = threadIdx.x + i;
#pragma unroll 1
  for (int turn = 0; turn < TURNS / 8; turn++) {
#pragma unroll
    for (int i = 0; i < LIVE_VALUES; i++) values[i] = fmaf(values[i], factor, values[(i + 7) % LIVE_VALUES]);
  }
  float sum = 0;
#pragma unroll
  for (int i = 0; i < LIVE_VALUES; i++) sum += values[i];
  out[thread_index()] = sum;
}

template <int LEAST_BLOCKS>
__global__ void __launch_bounds__(THREADS, LEAST_BLOCKS) spill(float *out, float factor) {
  mix_many(out, factor);
}

template <int BRANCH>
__device__ __noinline__ float iterate(float value, float factor) {
  for (int turn = 0; turn < 4 * TURNS; turn++) value = fmaf(value, factor, BRANCH);
  return value;
}

__global__ void diverge(float *out, float factor, int threads_of_branch) {
  const int branch = threadIdx.x / threads_of_branch % 4;
  float value = threadIdx.x;
  if (branch == 0) value = iterate<1>(value, factor);
  else if (branch == 1) value = iterate<2>(value, factor);
  else if (branch == 2) value = iterate<3>(value, factor);
  else value = iterate<4>(value, factor);
  out[thread_index()] = value;
}

// A constant without its `f` makes the whole expression a double.
__global__ void promote(float *out, bool is_fixed) {
  float value = threadIdx.x;
  if (is_fixed)
    for (int turn = 0; turn < TURNS; turn++) value = value * 0.999f + 0.1f;
  else
    for (int turn = 0; turn < TURNS; turn++) value = value * 0.999 + 0.1;
  out[thread_index()] = value;
}

int main(int argc, char **argv) {
  const bool is_fixed = argc > 1 && !strcmp(argv[1], "fixed");
  float *out;
  CHECK(cudaMalloc(&out, sizeof(float) * BLOCKS * THREADS));
  if (is_fixed) spill<1><<<BLOCKS, THREADS>>>(out, 0.5f);
  else spill<8><<<BLOCKS, THREADS>>>(out, 0.5f);
  diverge<<<BLOCKS, THREADS>>>(out, 0.5f, is_fixed ? 32 : 1);
  promote<<<BLOCKS, THREADS>>>(out, is_fixed);
  CHECK(cudaDeviceSynchronize());
}
