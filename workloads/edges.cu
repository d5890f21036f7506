// Corners of tracing that zoo leaves out. README.md lists the answers.
// usage: edges CASE
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <nvtx3/nvToolsExt.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <string>
#include <thread>
#include <vector>
#include "check.h"

// Declared here because the header that holds them is a separate download.
extern "C" cudaError_t cudaProfilerStart();
extern "C" cudaError_t cudaProfilerStop();

__device__ void spin(unsigned long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}

__global__ void before() { spin(20000); }
__global__ void inside() { spin(20000); }
__global__ void after() { spin(20000); }
__global__ void node() { spin(20000); }
__global__ void stuck() { spin(3000000000ull); }
__global__ void touch(char *bytes) { bytes[blockIdx.x * 4096ul] += 1; }
__global__ void fault(int *address) { *address = 1; }
__global__ void loop_body(cudaGraphConditionalHandle go_on) {
  static int passes;
  spin(200000);
  cudaGraphSetConditional(go_on, ++passes < 10);
}

template <int Values> __global__ void crowded(float *out, int rounds) {
  float values[Values];
  for (int i = 0; i < Values; i++) values[i] = threadIdx.x + i;
  for (int round = 0; round < rounds; round++)
#pragma unroll
    for (int i = 0; i < Values; i++) values[i] = values[i] * values[(i + 1) % Values] + round;
  for (int i = 0; i < Values && rounds; i++) out[i] = values[i];
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Loading a kernel waits for the GPU, which would serialise the streams.
static void load_kernels() {
  cudaFuncAttributes attributes;
  for (auto kernel : {before, inside, after, node, stuck}) CHECK(cudaFuncGetAttributes(&attributes, kernel));
}

static cudaGraphExec_t capture_two_nodes(cudaStream_t stream, int pause_us) {
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  node<<<1, 1, 0, stream>>>();
  usleep(pause_us);
  node<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  return exec;
}

static void stuck_among_others() {
  cudaStream_t a = new_stream(), b = new_stream();
  load_kernels();
  for (int i = 0; i < 3; i++) before<<<1, 1, 0, a>>>();
  stuck<<<1, 1, 0, a>>>();
  after<<<1, 1, 0, a>>>();
  for (int i = 0; i < 5000; i++) inside<<<1, 1, 0, b>>>();
  sleep(1);
  raise(SIGKILL);
}

// The count goes to a mapped file, where it outlives the process.
static void steady(const char *count_path) {
  int file = open(count_path, O_RDWR | O_CREAT, 0600);
  CHECK(ftruncate(file, sizeof(long)));
  auto *launches = static_cast<volatile long *>(mmap(nullptr, sizeof(long), PROT_WRITE, MAP_SHARED, file, 0));
  for (long i = 1; i <= 150000; i++) {
    inside<<<1, 1>>>();
    *launches = i;
  }
}

static void sudden(const std::string &ending) {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t exec = capture_two_nodes(stream, 0);
  before<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamSynchronize(stream));
  usleep(250000);
  CHECK(cudaGraphLaunch(exec, stream));
  after<<<1, 1, 0, stream>>>();
  if (ending == "_exit") _exit(7);
  raise(SIGKILL);
}

static void windows(bool profiler_api) {
  cudaStream_t stream = new_stream();
  cudaGraphExec_t exec = capture_two_nodes(stream, 0);
  for (int window = 0; window < 2; window++) {
    before<<<1, 1, 0, stream>>>();
    CHECK(cudaGraphLaunch(exec, stream));
    CHECK(cudaStreamSynchronize(stream));
    if (profiler_api) CHECK(cudaProfilerStart());
    nvtxRangePushA("wanted");
    for (int i = 0; i < 3; i++) inside<<<1, 1, 0, stream>>>();
    CHECK(cudaGraphLaunch(exec, stream));
    nvtxRangePop();
    if (profiler_api) CHECK(cudaProfilerStop());
    after<<<1, 1, 0, stream>>>();
    CHECK(cudaStreamSynchronize(stream));
    usleep(100000);
  }
}

// Switching a tracer on or off at these moments must not spoil the capture or block the stream.
static void ranges_in_awkward_places() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  node<<<1, 1, 0, stream>>>();
  nvtxRangePushA("wanted");
  node<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  CHECK(cudaGraphLaunch(exec, stream));
  nvtxRangePop();
  for (int i = 0; i < 100; i++) {
    CHECK(cudaLaunchHostFunc(stream, [](void *) { nvtxRangePushA("wanted"), nvtxRangePop(); }, nullptr));
    CHECK(cudaStreamSynchronize(stream));
  }
}

static void managed() {
  const size_t size = 8 << 20;
  char *bytes;
  CHECK(cudaMallocManaged(&bytes, size));
  for (size_t i = 0; i < size; i += 4096) bytes[i] = 1;
  touch<<<size / 4096, 1>>>(bytes);
  CHECK(cudaDeviceSynchronize());
  for (size_t i = 0; i < size; i += 4096) CHECK(bytes[i] != 2);
  CHECK(cudaFree(bytes));
}

static void threads_fork_and_reset() {
  std::vector<std::thread> threads;
  for (int i = 0; i < 8; i++)
    threads.emplace_back([] {
      for (int launch = 0; launch < 1000; launch++) inside<<<1, 1, 0, cudaStreamPerThread>>>();
      CHECK(cudaStreamSynchronize(cudaStreamPerThread));
    });
  for (auto &thread : threads) thread.join();
  before<<<1, 1>>>();
  if (fork() == 0) exit(0);
  int status;
  wait(&status);
  CHECK(status);
  CHECK(cudaDeviceReset());
  cudaStream_t stream = new_stream();
  CHECK(cudaGraphLaunch(capture_two_nodes(stream, 300000), stream));
  CHECK(cudaStreamSynchronize(stream));
}

// Prints CUDA's own answer for each launch. The grid size tells the launches apart.
static void occupancy() {
  int grid = 0, blocks_per_sm;
  for (auto kernel : {crowded<2>, crowded<40>, crowded<100>}) {
    CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 60000));
    for (int threads : {1, 32, 96, 256, 416})
      for (int shared_bytes : {0, 3000, 20000, 60000}) {
        CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, kernel, threads, shared_bytes));
        kernel<<<++grid, threads, shared_bytes>>>(nullptr, 0);
        printf("grid=%d blocks_per_sm=%d\n", grid, blocks_per_sm);
      }
  }
  CHECK(cudaDeviceSynchronize());
}

static void *loaded_cupti() {
  void *cupti = dlopen("libcupti.so.13", RTLD_NOW | RTLD_NOLOAD);
  if (!cupti) cupti = dlopen("libcupti.so.12", RTLD_NOW | RTLD_NOLOAD);
  CHECK(!cupti);
  return cupti;
}

// A profiler that takes CUPTI's records without subscribing first.
static void rival() {
  using Wanted = void (*)(char **, size_t *, size_t *);
  using Done = void (*)(void *, unsigned, char *, size_t, size_t);
  before<<<1, 1>>>();
  usleep(200000);
  CHECK(reinterpret_cast<int (*)(Wanted, Done)>(dlsym(loaded_cupti(), "cuptiActivityRegisterCallbacks"))(
      [](char **buffer, size_t *size, size_t *max_records) {
        *size = 1 << 20;
        *buffer = static_cast<char *>(calloc(1, *size));
        *max_records = 0;
      },
      [](void *, unsigned, char *, size_t, size_t) {}));
  for (int i = 0; i < 5000; i++) inside<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
}

// A kernel that outlasts so much later work that a tracer cannot hold it all back.
static void backlog() {
  cudaStream_t a = new_stream(), b = new_stream();
  load_kernels();
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, crowded<2>));
  for (int i = 0; i < 3; i++) stuck<<<1, 1, 0, a>>>();
  for (int i = 0; i < 700000; i++) crowded<2><<<1, 1, 0, b>>>(nullptr, 0);
  CHECK(cudaDeviceSynchronize());
}

static void illegal_address() {
  before<<<1, 1>>>();
  CHECK(cudaDeviceSynchronize());
  fault<<<1, 1>>>(reinterpret_cast<int *>(16));
  CHECK(cudaDeviceSynchronize());
}

// Between two contexts of one GPU, which is all that a machine with one can show of peers.
static void peer_copy() {
  const size_t size = 3 << 20;
  CUcontext first, second;
  CUdeviceptr from, to;
  before<<<1, 1>>>();
  CHECK(cuCtxGetCurrent(&first));
  CHECK(cuMemAlloc(&from, size));
  CHECK(cuCtxCreate(&second, nullptr, 0, 0));
  CHECK(cuMemAlloc(&to, size));
  CHECK(cuMemcpyPeer(to, second, from, first, size));
  CHECK(cuCtxSynchronize());
}

static void conditional_graph() {
  cudaStream_t stream = new_stream();
  cudaGraph_t graph;
  cudaGraphNode_t loop;
  cudaGraphExec_t exec;
  cudaGraphNodeParams node = {cudaGraphNodeTypeConditional};
  node.conditional.type = cudaGraphCondTypeWhile;
  node.conditional.size = 1;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphConditionalHandleCreate(&node.conditional.handle, graph, 1, cudaGraphCondAssignDefault));
  CHECK(cudaGraphAddNode(&loop, graph, nullptr, nullptr, 0, &node));
  CHECK(cudaStreamBeginCaptureToGraph(stream, node.conditional.phGraph_out[0], nullptr, nullptr, 0,
                                      cudaStreamCaptureModeGlobal));
  loop_body<<<1, 1, 0, stream>>>(node.conditional.handle);
  CHECK(cudaStreamEndCapture(stream, nullptr));
  CHECK(cudaGraphInstantiate(&exec, graph));
  nvtxRangePushA("wanted");
  CHECK(cudaGraphLaunch(exec, stream));
  after<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamSynchronize(stream));
  nvtxRangePop();
}

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  nvtxMarkA("before CUDA");
  if (name == "stuck") stuck_among_others();
  else if (name == "steady" && argc > 2) steady(argv[2]);
  else if (name == "kill" || name == "_exit") sudden(name);
  else if (name == "range" || name == "profiler") windows(name == "profiler");
  else if (name == "awkward") ranges_in_awkward_places();
  else if (name == "managed") managed();
  else if (name == "threads") threads_fork_and_reset();
  else if (name == "occupancy") occupancy();
  else if (name == "rival") rival();
  else if (name == "backlog") backlog();
  else if (name == "fault") illegal_address();
  else if (name == "peer") peer_copy();
  else if (name == "conditional") conditional_graph();
  else return 2;
  puts("edges: done");
}
