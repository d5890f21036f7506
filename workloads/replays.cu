// Kernels that change a program's results if they are replayed carelessly. Each case prints what it computed.
// usage: replays CASE
#include <nvtx3/nvToolsExt.h>
#include <atomic>
#include <csignal>
#include <string>
#include <thread>
#include "check.h"

__device__ int in_module;
__constant__ int step;

__global__ void add_one(int *counter) { atomicAdd(counter, 1); }
__global__ void add_step(int *counter) { atomicAdd(counter, step); }
__global__ void add_to_module() { atomicAdd(&in_module, 1); }
__global__ void add_to_host(int *counter) { atomicAdd_system(counter, 1); }
__global__ void add_to_managed(int *counter) { atomicAdd(counter, 1); }
__global__ void add_to_pool(int *counter) { atomicAdd(counter, 1); }
__global__ void add_through(int **holder) { atomicAdd(*holder, 1); }
__global__ void say() { printf("said once\n"); }
__global__ void wait_for_flag(volatile int *flag) {
  while (!*flag) {
  }
}
__global__ void ncclDevKernel_AllReduce(int *counter) { atomicAdd(counter, 1); }
__global__ void write_nowhere(int *nowhere) { *nowhere = 1; }
__global__ void scale(float *values) { values[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }
template <int NAME>
__global__ void repeat(volatile int *counter, const int *turns) {
  for (int turn = *turns; turn > 0; turn--) *counter += 1;
}

template <typename Value = int>
static Value *zero_on_gpu(size_t bytes = sizeof(Value)) {
  Value *values;
  CHECK(cudaMalloc(&values, bytes));
  CHECK(cudaMemset(values, 0, bytes));
  return values;
}

static int *zero_on_host() {
  int *counter;
  CHECK(cudaMallocHost(&counter, sizeof *counter));
  *counter = 0;
  return counter;
}

static int value_of(const int *counter) {
  int value;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&value, counter, sizeof value, cudaMemcpyDefault));
  return value;
}

static void memories() {
  int *host = zero_on_host(), *managed, *pooled, *global;
  CHECK(cudaMallocManaged(&managed, sizeof *managed));
  *managed = 0;
  CHECK(cudaMallocAsync(&pooled, sizeof *pooled, nullptr));
  CHECK(cudaMemsetAsync(pooled, 0, sizeof *pooled));
  add_to_module<<<4, 250>>>();
  add_to_host<<<4, 250>>>(host);
  add_to_managed<<<4, 250>>>(managed);
  add_to_pool<<<4, 250>>>(pooled);
  say<<<1, 1>>>();
  CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&global), in_module));
  printf("module=%d host=%d managed=%d pool=%d\n", value_of(global), value_of(host), value_of(managed), value_of(pooled));
}

int *lend_variable(int way, int **holder);

// The kernel finds the address of another module's variable, or of the host's memory, in data.
static void borrowed(int way) {
  int **holder = zero_on_gpu<int *>(), *counter = way < 3 ? lend_variable(way, holder) : zero_on_host();
  CHECK(cudaMemcpy(holder, &counter, sizeof counter, cudaMemcpyDefault));
  add_through<<<4, 250>>>(holder);
  printf("counter=%d\n", value_of(counter));
}

// Some systems let kernels use any memory of the host, and move it to the GPU.
static void pageable() {
  int is_possible, *counter = static_cast<int *>(calloc(1, 4 << 20));
  CHECK(cudaDeviceGetAttribute(&is_possible, cudaDevAttrPageableMemoryAccess, 0));
  for (int turn = 0; is_possible && turn < 3; turn++) add_one<<<4, 250>>>(counter);
  CHECK(cudaDeviceSynchronize());
  printf("counter=%d\n", *counter);
  free(counter);
}

// Another thread writes pinned or managed memory all the while, as a data loader does. No write may be undone.
static void writer(bool is_managed) {
  volatile int *shared = zero_on_host();
  if (is_managed) CHECK(cudaMallocManaged(const_cast<int **>(&shared), 8192));
  if (is_managed) shared[1024] = 0;
  *shared = 0;
  std::atomic<bool> is_over{false};
  int undone = 0, *counter = zero_on_gpu();
  std::thread writing([&] {
    for (int written = 0; !is_over; *shared = ++written) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      undone += *shared != written;
    }
  });
  for (int blocks = 1; blocks <= 2; blocks++) add_one<<<blocks, 250>>>(is_managed ? const_cast<int *>(shared) + 1024 : counter);
  is_over = true;
  writing.join();
  printf("counter=%d undone=%d\n", value_of(is_managed ? const_cast<int *>(shared) + 1024 : counter), undone);
}

static void threads() {
  std::thread workers[4];
  int *counters[4];
  for (int i = 0; i < 4; i++)
    workers[i] = std::thread([i, &counters] {
      cudaStream_t stream;
      CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
      counters[i] = zero_on_gpu();
      CHECK(cudaDeviceSynchronize());
      for (int turn = 0; turn < 200; turn++) add_one<<<i + 1, 10, 0, stream>>>(counters[i]);
    });
  for (auto &worker : workers) worker.join();
  for (int *counter : counters) printf("%d ", value_of(counter));
  puts("");
}

static void graph() {
  int *counter = zero_on_gpu();
  float *values = zero_on_gpu<float>(64 << 20);
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t exec;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add_one<<<4, 250, 0, stream>>>(counter);
  scale<<<(64 << 20) / sizeof(float) / 256, 256, 0, stream>>>(values);
  add_to_module<<<2, 100, 0, stream>>>();
  CHECK(cudaStreamEndCapture(stream, &captured));
  CHECK(cudaGraphInstantiate(&exec, captured));
  for (int replay = 0; replay < 40; replay++) CHECK(cudaGraphLaunch(exec, stream));
  printf("counter=%d\n", value_of(counter));
}

// Each kernel does as much work as the node before it says, so a node that is left out shows in its counts.
static void graph_copies() {
  int *counter = zero_on_gpu(), *turns = zero_on_gpu(), *source = zero_on_gpu(), *host = zero_on_host();
  const int many = 100000;
  CHECK(cudaMemcpy(source, &many, sizeof many, cudaMemcpyDefault));
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t exec;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  CHECK(cudaMemsetAsync(turns, 0, sizeof *turns, stream));
  CHECK(cudaMemset2DAsync(turns, 2, 1, 2, 1, stream));
  repeat<0><<<1, 1, 0, stream>>>(counter, turns);
  CHECK(cudaMemcpyAsync(turns, source, sizeof *turns, cudaMemcpyDefault, stream));
  repeat<1><<<1, 1, 0, stream>>>(counter, turns);
  CHECK(cudaMemcpyAsync(host, counter, sizeof *host, cudaMemcpyDefault, stream));
  add_one<<<1, 1, 0, stream>>>(counter);
  CHECK(cudaStreamEndCapture(stream, &captured));
  CHECK(cudaGraphInstantiate(&exec, captured));
  for (int replay = 0; replay < 3; replay++) {
    CHECK(cudaGraphLaunch(exec, stream));
    printf("counter=%d", value_of(counter));
    printf(" host=%d\n", *host);
  }
}

// The graph leaves a constant at 3, and part of it would leave it lower.
static void graph_constants() {
  int *counter = zero_on_gpu(), *steps = zero_on_gpu<int>(3 * sizeof(int));
  const int values[] = {1, 2, 3};
  CHECK(cudaMemcpy(steps, values, sizeof values, cudaMemcpyDefault));
  cudaStream_t stream;
  cudaGraph_t captured;
  cudaGraphExec_t exec;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int round = 0; round < 3; round++) {
    CHECK(cudaMemcpyToSymbolAsync(step, steps + round, sizeof step, 0, cudaMemcpyDeviceToDevice, stream));
    add_step<<<1, 1, 0, stream>>>(counter);
  }
  CHECK(cudaStreamEndCapture(stream, &captured));
  CHECK(cudaGraphInstantiate(&exec, captured));
  CHECK(cudaGraphLaunch(exec, stream));
  add_step<<<1, 100, 0, stream>>>(counter);
  printf("counter=%d\n", value_of(counter));
}

static void loop() {
  int *counter = zero_on_gpu();
  float *values = zero_on_gpu<float>(64 << 20);
  for (int step = 0; step < 40; step++) {
    add_one<<<4, 250>>>(counter);
    nvtxRangePushA(step < 10 ? "early" : "late");
    scale<<<(64 << 20) / sizeof(float) / 256, 256>>>(values);
    nvtxRangePop();
    ncclDevKernel_AllReduce<<<1, 1>>>(counter);
  }
  printf("counter=%d\n", value_of(counter));
}

// Its data fits into any L2 cache.
static void small() {
  float *values = zero_on_gpu<float>(4 << 20);
  for (int turn = 0; turn < 2; turn++) scale<<<(4 << 20) / sizeof(float) / 256, 256>>>(values);
  CHECK(cudaDeviceSynchronize());
}

// The kernel ends only if its launch returns.
static void handshake() {
  int *flag = zero_on_host();
  wait_for_flag<<<1, 1>>>(flag);
  *flag = 1;
  printf("flag=%d\n", value_of(flag));
}

// The first kernel ends only if the last one runs beside it.
static void resident() {
  int *flag = zero_on_gpu();
  float *values = zero_on_gpu<float>(1 << 20);
  cudaStream_t streams[2];
  cudaFuncAttributes loaded;
  for (cudaStream_t &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CHECK(cudaFuncGetAttributes(&loaded, scale));
  CHECK(cudaFuncGetAttributes(&loaded, add_one));
  CHECK(cudaDeviceSynchronize());
  wait_for_flag<<<1, 1, 0, streams[0]>>>(flag);
  scale<<<1, 256, 0, streams[1]>>>(values);
  add_one<<<1, 1, 0, streams[1]>>>(flag);
  printf("flag=%d\n", value_of(flag));
  // These are measured again, and the second no longer has to wait.
  scale<<<2, 256>>>(values);
  wait_for_flag<<<2, 1>>>(flag);
  CHECK(cudaDeviceSynchronize());
}

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  if (name == "memories") memories();
  else if (name == "pinned_writer" || name == "managed_writer") writer(name == "managed_writer");
  else if (name == "borrowed") borrowed(atoi(argv[2]));
  else if (name == "pageable") pageable();
  else if (name == "threads") threads();
  else if (name == "graph") graph();
  else if (name == "graph_copies") graph_copies();
  else if (name == "graph_constants") graph_constants();
  else if (name == "loop") loop();
  else if (name == "small") small();
  else if (name == "resident") resident();
  else if (name == "handshake") handshake();
  else if (name == "crash" || name == "fault") {
    add_one<<<4, 250>>>(zero_on_gpu());
    if (name == "crash") raise(SIGSEGV);
    write_nowhere<<<1, 1>>>(reinterpret_cast<int *>(256));
    printf("%s\n", cudaGetErrorName(cudaDeviceSynchronize()));
  } else return 2;
}
