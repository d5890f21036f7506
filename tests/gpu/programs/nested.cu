// Kernels that launch kernels, in each way that `gpuscope graph --kind launches` must tell apart:
// top > middle, other_leaf;  middle > leaf, sized<3>, hidden;  recurse > recurse;  indirect > a pointer.
#include "check.h"

using Kernel = void (*)();

__global__ void leaf() {}
__global__ void other_leaf(int *value) { *value = 1; }
template <int Size>
__global__ void sized() {}
static __global__ void hidden() {}

__device__ __noinline__ void launch_for_me(int *value) { other_leaf<<<1, 1>>>(value); }
__device__ __noinline__ void add_two(int *value) { *value += 2; }

__global__ void middle(int *value) {
  add_two(value);
  leaf<<<1, 1, 0, cudaStreamTailLaunch>>>();
  sized<3><<<1, 1>>>();
  hidden<<<1, 1>>>();
}

__global__ void top(int *value) {
  middle<<<1, 1>>>(value);
  launch_for_me(value);
}

__global__ void recurse(int depth) {
  if (depth > 0) recurse<<<1, 1>>>(depth - 1);
}

__device__ Kernel chosen;
// These two launch nothing: one takes a kernel's address, and one calls a function.
__global__ void choose() { chosen = leaf; }
__global__ void alone(int *value) { add_two(value); }

__global__ void indirect() { chosen<<<1, 1>>>(); }

int main() {
  int *value;
  CHECK(cudaMalloc(&value, sizeof *value));
  top<<<1, 1>>>(value);
  recurse<<<1, 1>>>(2);
  choose<<<1, 1>>>();
  alone<<<1, 1>>>(value);
  indirect<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}
