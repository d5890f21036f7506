// Kernels that can wait for other work, in each way that CUDA offers, and kernels that only look alike. It is only compiled.
#include <cuda/atomic>

extern "C" {
__global__ void waits_on_volatile(volatile int *flag) {
  while (!*flag) {
  }
}

__global__ void waits_on_atomic(int *flag) {
  while (!atomicAdd(flag, 0)) {
  }
}

__global__ void waits_on_float(float *flag) {
  while (atomicAdd(flag, 0.f) == 0) {
  }
}

__global__ void waits_for_lock(int *lock) {
  while (atomicCAS_system(lock, 0, 1)) __nanosleep(100);
}

__global__ void waits_on_acquire(int *flag) {
  while (!cuda::atomic_ref<int, cuda::thread_scope_device>(*flag).load(cuda::memory_order_acquire)) {
  }
}

__global__ void waits_past_cache(const int *flag) {
  while (!__ldcv(flag)) __nanosleep(100);
}

__global__ void waits_with_fence(int *flag) {
  while (!*flag) __threadfence();
}

__device__ __noinline__ int peek(volatile int *flag) { return *flag; }

__global__ void waits_in_function(int *flag) {
  while (!peek(flag)) {
  }
}

__global__ void sums(const float *values, float *sum, int count) {
  for (int index = threadIdx.x; index < count; index += blockDim.x) sum[threadIdx.x] += values[index];
}

__global__ void sums_constants(const float *__restrict__ values, float *__restrict__ sum, int count) {
  for (int index = threadIdx.x; index < count; index += blockDim.x) sum[threadIdx.x] += values[index];
}

__global__ void counts(const int *values, int *bins, int count) {
  for (int index = threadIdx.x; index < count; index += blockDim.x) atomicAdd(bins + values[index], 1);
}

__global__ void takes_a_ticket(int *next, float *values, int count) {
  const int ticket = atomicAdd(next, 1);
  for (int index = 0; index < count; index++) values[ticket + index] *= 2;
}
}
