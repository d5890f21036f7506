// FP16 arithmetic outside the tensor cores, and kernels that only borrow its instructions.
#include <cuda_fp16.h>
#include "check.h"

static const int BLOCKS = 4224, THREADS = 256, TURNS = 4096;

__device__ __forceinline__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void half_chain(half2 *out, half2 factor, half2 term) {
  half2 w = out[thread_index()], x = __hadd2(w, term), y = __hadd2(x, term), z = __hadd2(y, term);
#pragma unroll 64
  for (int turn = 0; turn < TURNS; turn++) {
    w = __hfma2(w, factor, term); x = __hfma2(x, factor, term); y = __hfma2(y, factor, term); z = __hfma2(z, factor, term);
  }
  out[thread_index()] = __hmul2(__hmul2(w, x), __hmul2(y, z));
}

__global__ void half_axpy(half2 *y, const half2 *x, half2 factor) {
  y[thread_index()] = __hfma2(factor, x[thread_index()], y[thread_index()]);
}

// The compiler widens a half with an FP16 add.
__global__ void widen(float *out, const half *in, float factor) { out[thread_index()] = __half2float(in[thread_index()]) * factor; }

// It loads some constants with an FP16 FMA.
__global__ void no_halves(double *out, int side) { out[thread_index()] = out[thread_index()] * 0.5 + size_t(thread_index()) % side; }

int main() {
  void *one, *other;
  CHECK(cudaMalloc(&one, 8 * BLOCKS * THREADS));
  CHECK(cudaMalloc(&other, 8 * BLOCKS * THREADS));
  CHECK(cudaMemset(one, 0, 8 * BLOCKS * THREADS));
  CHECK(cudaMemset(other, 0, 8 * BLOCKS * THREADS));
  const half2 factor = __floats2half2_rn(0.5f, 0.25f);
  half_chain<<<BLOCKS, THREADS>>>(static_cast<half2 *>(one), factor, factor);
  half_axpy<<<BLOCKS, THREADS>>>(static_cast<half2 *>(one), static_cast<half2 *>(other), factor);
  widen<<<BLOCKS, THREADS>>>(static_cast<float *>(one), static_cast<half *>(other), 3);
  no_halves<<<BLOCKS, THREADS>>>(static_cast<double *>(other), 4096);
  CHECK(cudaDeviceSynchronize());
}
