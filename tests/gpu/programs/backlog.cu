// Queues graphs as fast as it can, and prints what a node took.
// usage: backlog NODES CYCLES REPLAYS [stuck]   with `stuck`, another stream's kernel runs all the while
#include <chrono>
#include "check.h"

__global__ void node(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

__global__ void stuck(volatile int *is_released) {
  while (!*is_released) {
  }
}

int main(int argc, char **argv) {
  if (argc < 4) return 2;
  const int nodes = atoi(argv[1]), cycles = atoi(argv[2]), replays = atoi(argv[3]);
  cudaStream_t stream, other;
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  int *is_released;
  CHECK(cudaMallocHost(&is_released, sizeof(int)));
  *is_released = 0;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamCreate(&other));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int i = 0; i < nodes; i++) node<<<1, 1, 0, stream>>>(cycles);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  // Uploading it later could wait for the stuck kernel.
  CHECK(cudaGraphUpload(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  if (argc > 4) stuck<<<1, 1, 0, other>>>(is_released);

  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < replays; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  const std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - start;
  *is_released = 1;
  CHECK(cudaDeviceSynchronize());
  printf("ns_per_graph_node=%.0f\n", took.count() / nodes / replays);
}
