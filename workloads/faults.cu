// Small programs with one fault each, and their fixed twins.
// usage: faults RULE faulty|fixed   prints the wall time of the work, without CUDA's start-up
//        faults                     lists the rules
#include <cuda.h>
#include <chrono>
#include <cstring>
#include <vector>
#include "check.h"

using Clock = std::chrono::steady_clock;

static const int THREADS = 256;
static const size_t MIB = 1 << 20;
static int sm_count;

__global__ void work(unsigned long long ns) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}

__global__ void increment(float *values, size_t count) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) values[i] += 1;
}

// Bound by arithmetic, so that its time falls with the SMs that it gets.
__global__ void iterate(float *values, size_t count) {
  const size_t stride = size_t{gridDim.x} * blockDim.x;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += stride) {
    float value = values[i];
    for (int turn = 0; turn < 512; turn++) value = value * 0.999f + 0.5f;
    values[i] = value;
  }
}

// Bound by the latency of memory, so that its time falls with the warps in flight.
__global__ void copy_one(float *to, const float *from) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  to[i] = from[i];
}

// Fills every SM for so long.
static void launch(int us, cudaStream_t stream = nullptr) { work<<<sm_count, THREADS, 0, stream>>>(us * 1000ull); }

static void compute_on_host(int us) {
  for (const auto end = Clock::now() + std::chrono::microseconds(us); Clock::now() < end;) {
  }
}

static float *on_gpu(size_t bytes) {
  float *memory;
  CHECK(cudaMalloc(&memory, bytes));
  return memory;
}

static float *pinned(size_t bytes) {
  float *memory;
  CHECK(cudaMallocHost(&memory, bytes));
  memset(memory, 0, bytes);
  return memory;
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreate(&stream));
  return stream;
}

template <typename Body>
static void timed(int repeats, Body body) {
  const auto start = Clock::now();
  for (int repeat = 0; repeat < repeats; repeat++) body(repeat);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaGetLastError());
  printf("work_us=%.0f\n", std::chrono::duration<double, std::micro>(Clock::now() - start).count());
}

static void launch_bound(bool is_fixed) {
  const int kernels = 200;
  float *values = on_gpu(MIB);
  cudaStream_t stream = new_stream();
  auto step = [&] {
    for (int i = 0; i < kernels; i++) increment<<<4, THREADS, 0, stream>>>(values, 4 * THREADS);
  };
  if (!is_fixed) return timed(250, [&](int) { step(); });
  cudaGraph_t graph;
  cudaGraphExec_t exec;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  step();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&exec, graph));
  timed(250, [&](int) { CHECK(cudaGraphLaunch(exec, stream)); });
}

static void frequent_waits(bool is_fixed) {
  timed(1500, [&](int) {
    launch(120);
    if (!is_fixed) CHECK(cudaDeviceSynchronize());
    compute_on_host(80);
  });
}

static void pageable_copies(bool is_fixed) {
  const size_t bytes = 32 * MIB;
  std::vector<char> pageable(bytes, 1);
  const void *from = is_fixed ? static_cast<void *>(pinned(bytes)) : pageable.data();
  float *to = on_gpu(bytes);
  timed(60, [&](int) {
    CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyHostToDevice));
    launch(1000);
  });
}

static void small_copies(bool is_fixed) {
  const size_t pieces = 128, floats = 256, bytes = floats * sizeof(float);
  float *from = pinned(pieces * bytes), *to = on_gpu(pieces * bytes);
  timed(150, [&](int) {
    if (is_fixed) CHECK(cudaMemcpy(to, from, pieces * bytes, cudaMemcpyHostToDevice));
    for (size_t at = 0; !is_fixed && at < pieces * floats; at += floats)
      CHECK(cudaMemcpy(to + at, from + at, bytes, cudaMemcpyHostToDevice));
    launch(300);
  });
}

static void repeated_copies(bool is_fixed) {
  const size_t bytes = 128 * MIB;
  float *from = pinned(bytes), *to = on_gpu(bytes);
  timed(80, [&](int repeat) {
    if (!is_fixed || repeat == 0) CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice));
    launch(200);
  });
}

static void copy_overlap(bool is_fixed) {
  const size_t bytes = 64 * MIB;
  float *from = pinned(bytes), *to[] = {on_gpu(bytes), on_gpu(bytes)};
  cudaStream_t copying = new_stream(), computing = is_fixed ? new_stream() : copying;
  cudaEvent_t copied, used[2];
  for (cudaEvent_t *event : {&copied, &used[0], &used[1]}) CHECK(cudaEventCreateWithFlags(event, cudaEventDisableTiming));
  timed(80, [&](int repeat) {
    CHECK(cudaStreamWaitEvent(copying, used[repeat % 2]));
    CHECK(cudaMemcpyAsync(to[repeat % 2], from, bytes, cudaMemcpyHostToDevice, copying));
    CHECK(cudaEventRecord(copied, copying));
    CHECK(cudaStreamWaitEvent(computing, copied));
    launch(3000, computing);
    CHECK(cudaEventRecord(used[repeat % 2], computing));
  });
}

static void allocation_in_loop(bool is_fixed) {
  timed(400, [&](int repeat) {
    float *scratch = !is_fixed || repeat == 0 ? on_gpu(64 * MIB) : nullptr;
    launch(300);
    if (!is_fixed) CHECK(cudaFree(scratch));
  });
}

static void default_stream(bool is_fixed) {
  cudaStream_t streams[] = {new_stream(), new_stream(), new_stream(), new_stream()};
  float *flags = on_gpu(MIB);
  timed(50, [&](int) {
    for (cudaStream_t stream : streams) {
      CHECK(cudaMemsetAsync(flags, 0, sizeof(float), is_fixed ? stream : nullptr));
      work<<<sm_count / 4, THREADS, 0, stream>>>(1000000);
    }
  });
}

static void small_grid(bool is_fixed) {
  float *values = on_gpu(4 * MIB);
  timed(100, [&](int) { iterate<<<is_fixed ? 8 * sm_count : 8, 1024>>>(values, MIB); });
}

static void low_occupancy(bool is_fixed) {
  const size_t bytes = 256 * MIB, unused_shared_bytes = is_fixed ? 0 : 90 << 10;
  float *from = on_gpu(bytes), *to = on_gpu(bytes);
  CHECK(cudaFuncSetAttribute(copy_one, cudaFuncAttributeMaxDynamicSharedMemorySize, 90 << 10));
  timed(150, [&](int) { copy_one<<<bytes / sizeof(float) / 128, 128, unused_shared_bytes>>>(to, from); });
}

static void unified_memory_thrashing(bool is_fixed) {
  const size_t bytes = 16 * MIB, count = bytes / sizeof(float), floats_per_page = 1024;
  float *values;
  CHECK(cudaMallocManaged(&values, bytes));
  memset(values, 0, bytes);
  timed(40, [&](int) {
    increment<<<4 * sm_count, THREADS>>>(values, count);
    launch(1000);
    if (is_fixed) return;
    CHECK(cudaDeviceSynchronize());
    for (size_t i = 0; i < count; i += floats_per_page) values[i] += 1;
  });
}

static void extra_contexts(bool is_fixed) {
  timed(5, [&](int) {
    CUcontext context = nullptr;
    if (!is_fixed) CHECK(cuCtxCreate(&context, nullptr, 0, 0));
    launch(20000);
    CHECK(cuCtxSynchronize());
    if (!is_fixed) CHECK(cuCtxDestroy(context));
  });
}

static void host_work(bool is_fixed) {
  timed(100, [&](int) {
    if (!is_fixed) compute_on_host(3000);
    launch(1000);
  });
}

#define TWINS(rule) {#rule, rule}

static const struct {
  const char *rule;
  void (*run)(bool is_fixed);
} ALL_TWINS[] = {
    TWINS(launch_bound),   TWINS(frequent_waits), TWINS(pageable_copies),    TWINS(small_copies),
    TWINS(repeated_copies), TWINS(copy_overlap),  TWINS(allocation_in_loop), TWINS(default_stream),
    TWINS(small_grid),     TWINS(low_occupancy),  TWINS(unified_memory_thrashing),
    TWINS(extra_contexts), TWINS(host_work),
};

int main(int argc, char **argv) {
  for (const auto &twins : ALL_TWINS) {
    if (argc == 1) puts(twins.rule);
    if (argc != 3 || strcmp(argv[1], twins.rule) != 0) continue;
    CHECK(cudaDeviceGetAttribute(&sm_count, cudaDevAttrMultiProcessorCount, 0));
    // Loading the kernels is no part of any fault.
    cudaFuncAttributes loaded;
    CHECK(cudaFuncGetAttributes(&loaded, work));
    CHECK(cudaFuncGetAttributes(&loaded, increment));
    CHECK(cudaFuncGetAttributes(&loaded, iterate));
    CHECK(cudaFuncGetAttributes(&loaded, copy_one));
    twins.run(strcmp(argv[2], "fixed") == 0);
    return 0;
  }
  if (argc > 1) fputs("usage: faults RULE faulty|fixed; without arguments it lists the rules\n", stderr);
  return argc > 1 ? 2 : 0;
}
