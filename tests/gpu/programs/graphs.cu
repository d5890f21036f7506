// CUDA graphs of each origin, with the answers in tests/gpu/test_graph.py. It needs CUDA 13.
// usage: graphs built|updated|child|siblings|programmatic|beside_capture|large
#include <nvtx3/nvToolsExt.h>
#include <chrono>
#include <string>
#include <vector>
#include "check.h"

using Kernel = void (*)(unsigned);
using Nodes = std::vector<cudaGraphNode_t>;

__device__ void spin(unsigned us) {
  unsigned long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < 1000ull * us);
}

__global__ void first(unsigned us) { spin(us); }
__global__ void second(unsigned us) { spin(us); }
__global__ void third(unsigned us) { spin(us); }
__global__ void last(unsigned us) { spin(us); }

static cudaStream_t stream;

static cudaGraph_t new_graph() {
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  return graph;
}

static cudaGraphNode_t add(cudaGraph_t graph, Kernel kernel, unsigned us, const Nodes &after = {}) {
  void *arguments[] = {&us};
  const cudaKernelNodeParams params = {reinterpret_cast<void *>(kernel), dim3(1), dim3(1), 0, arguments, nullptr};
  cudaGraphNode_t node;
  CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &params));
  return node;
}

static cudaGraphNode_t embed(cudaGraph_t graph, cudaGraph_t child, const Nodes &after) {
  cudaGraphNode_t node;
  CHECK(cudaGraphAddChildGraphNode(&node, graph, after.data(), after.size(), child));
  return node;
}

static cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, graph));
  CHECK(cudaGraphDestroy(graph));
  return exec;
}

static void replay(cudaGraphExec_t exec, int count) {
  nvtxRangePushA("replay");
  for (int i = 0; i < count; i++) CHECK(cudaGraphLaunch(exec, stream));
  CHECK(cudaStreamSynchronize(stream));
  nvtxRangePop();
}

// A node that is destroyed leaves a hole in the ids, and it is a clone that is instantiated.
static void built() {
  nvtxRangePushA("build");
  cudaGraph_t graph = new_graph(), clone;
  const auto unwanted = add(graph, last, 1);
  const auto root = add(graph, first, 100);
  CHECK(cudaGraphDestroyNode(unwanted));
  nvtxRangePushA("branches");
  const Nodes branches = {add(graph, second, 200, {root}), add(graph, third, 400, {root})};
  nvtxRangePop();
  cudaGraphNode_t host;
  const cudaHostNodeParams nothing = {[](void *) {}, nullptr};
  CHECK(cudaGraphAddHostNode(&host, graph, branches.data(), branches.size(), &nothing));
  nvtxRangePop();
  CHECK(cudaGraphClone(&clone, graph));
  replay(instantiate(clone), 3);
}

static cudaGraph_t capture_pair(Kernel later, unsigned us) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  first<<<1, 1, 0, stream>>>(100);
  later<<<1, 1, 0, stream>>>(us);
  CHECK(cudaStreamEndCapture(stream, &graph));
  return graph;
}

static void updated() {
  cudaGraphExec_t exec = instantiate(capture_pair(second, 200));
  replay(exec, 1);
  cudaGraphExecUpdateResultInfo outcome;
  CHECK(cudaGraphExecUpdate(exec, capture_pair(third, 500), &outcome));
  replay(exec, 2);
}

// Two nodes of the child graph run one kernel, so only their ids tell them apart.
static void child() {
  cudaGraph_t outer = new_graph(), middle = new_graph(), inner = new_graph();
  add(inner, third, 400);
  embed(middle, inner, {add(middle, second, 300, {add(middle, second, 200)})});
  add(outer, last, 100, {embed(outer, middle, {add(outer, first, 100)})});
  replay(instantiate(outer), 3);
}

// Two child graphs side by side, the first with a child of its own. Each node has its own time.
static void siblings() {
  cudaGraph_t outer = new_graph(), left = new_graph(), right = new_graph(), inner = new_graph();
  add(inner, second, 300, {add(inner, second, 200)});
  add(left, second, 400, {embed(left, inner, {add(left, second, 100)})});
  const auto unwanted = add(right, last, 1);
  add(right, second, 600, {add(right, second, 500)});
  CHECK(cudaGraphDestroyNode(unwanted));
  const auto root = add(outer, first, 100);
  const Nodes both = {embed(outer, left, {root}), embed(outer, right, {root})};
  add(outer, last, 100, both);
  replay(instantiate(outer), 3);
}

static void programmatic() {
  cudaGraph_t graph = new_graph();
  const auto from = add(graph, first, 100), to = add(graph, second, 200);
  cudaGraphEdgeData edge = {};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
  CHECK(cudaGraphAddDependencies(graph, &from, &to, &edge, 1));
  replay(instantiate(graph), 3);
}

// A call that is unsafe during a global capture would make its end fail.
static void beside_capture() {
  cudaGraph_t ready = capture_pair(second, 200), captured;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  first<<<1, 1, 0, stream>>>(100);
  cudaGraphExec_t exec;
  const cudaError_t instantiated = cudaGraphInstantiate(&exec, ready);
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  printf("instantiated=%d ended=%d\n", instantiated, ended);
}

static void large() {
  cudaGraph_t graph = new_graph();
  Nodes after;
  for (int i = 0; i < 100000; i++) after = {add(graph, i == 70000 ? second : first, i == 70000 ? 50000 : 0, after)};
  const auto start = std::chrono::steady_clock::now();
  cudaGraphExec_t exec = instantiate(graph);
  printf("instantiate_ms=%.0f\n", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  replay(exec, 2);
}

int main(int argc, char **argv) {
  const std::string name = argc > 1 ? argv[1] : "";
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  if (name == "built") built();
  else if (name == "updated") updated();
  else if (name == "child") child();
  else if (name == "siblings") siblings();
  else if (name == "programmatic") programmatic();
  else if (name == "beside_capture") beside_capture();
  else if (name == "large") large();
  else return 2;
}
