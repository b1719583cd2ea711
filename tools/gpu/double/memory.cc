#include "tools/gpu/double/memory.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <csignal>
#include <cstdlib>
#include <map>
#include <mutex>

#include "tools/gpu/double/device.h"
#include "tools/gpu/double/machine.h"
#include "tools/gpu/double/stream.h"

namespace lockstep::gpu_double {
namespace {

constexpr size_t kPage = 4096;

// Never destroyed, as streams run on while the process exits.
struct Heap {
  std::recursive_mutex mutex;
  std::map<const char*, std::shared_ptr<Allocation>, std::greater<>> allocations;
  std::map<const char*, size_t, std::greater<>> pinned;
  std::map<int, size_t> used;  // By device.
}& heap = *new Heap;

size_t Mapped(size_t bytes) { return (bytes / kPage + 1) * kPage; }

// The second half is the memory behind the first.
char* Map(size_t half) {
  void* const mapping = mmap(nullptr, 2 * half, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  char* const pointer = static_cast<char*>(mapping);
  Require(mapping != MAP_FAILED && mprotect(pointer + half, half, PROT_READ | PROT_WRITE) == 0,
          "the host has no memory left to stand in for the GPU's.");
  madvise(pointer + half, half, MADV_HUGEPAGE);
  return pointer;
}

struct sigaction earlier_handler;

void OnFault(int signal, siginfo_t* info, void* /*context*/) {
  Require(FindAllocation(info->si_addr) == nullptr, "the host touched device memory.");
  sigaction(signal, &earlier_handler, nullptr);
}

// Not on loading, as every shell and launcher of a run loads the double too.
void Start() {
  struct sigaction action = {};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_handler);
  const std::string operators = Variable("LOCKSTEP_DOUBLE_OPERATORS");
  if (operators.empty() || dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) return;
  if (dlopen(operators.c_str(), RTLD_NOW) == nullptr) Fail(dlerror());
}

}  // namespace

Allocation::Allocation(size_t bytes, int device) : bytes(bytes), device(device), pointer(Map(Mapped(bytes))) {}

Allocation::~Allocation() { munmap(pointer, 2 * Mapped(bytes)); }

std::shared_ptr<Allocation> FindAllocation(const void* pointer) {
  const auto* const address = static_cast<const char*>(pointer);
  const std::lock_guard lock(heap.mutex);
  const auto found = heap.allocations.lower_bound(address);
  return found != heap.allocations.end() && address <= found->first + found->second->bytes ? found->second : nullptr;
}

char* Behind(const void* pointer) {
  const std::shared_ptr<Allocation> allocation = FindAllocation(pointer);
  Require(allocation != nullptr, "a pointer that was given for device memory is the host's, or freed.");
  return static_cast<char*>(const_cast<void*>(pointer)) + Mapped(allocation->bytes);
}

bool IsPinned(const void* pointer) {
  const auto* const address = static_cast<const char*>(pointer);
  const std::lock_guard lock(heap.mutex);
  const auto found = heap.pinned.lower_bound(address);
  return found != heap.pinned.end() && address < found->first + found->second;
}

extern "C" {

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  static std::once_flag started;
  std::call_once(started, Start);
  RETURN_IF_CUDA_FAILS(CheckNotCapturing());
  const std::lock_guard lock(heap.mutex);
  size_t& used = heap.used[CurrentDevice()];
  if (bytes > ThisCard().memory_bytes - used) return Note(cudaErrorMemoryAllocation);
  used += bytes;
  auto allocation = std::make_shared<Allocation>(bytes, CurrentDevice());
  *pointer = allocation->pointer;
  heap.allocations.emplace(allocation->pointer, allocation);
  return cudaSuccess;
}

cudaError_t cudaFree(void* pointer) {
  if (pointer == nullptr) return cudaSuccess;
  RETURN_IF_CUDA_FAILS(CheckNotCapturing());
  const std::shared_ptr<Allocation> allocation = FindAllocation(pointer);
  Require(allocation != nullptr && allocation->pointer == pointer, "cudaFree was given what cudaMalloc never gave.");
  ForgetAccesses(pointer, Mapped(allocation->bytes));
  const std::lock_guard lock(heap.mutex);
  heap.used[allocation->device] -= allocation->bytes;
  heap.allocations.erase(allocation->pointer);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  const std::lock_guard lock(heap.mutex);
  *total = ThisCard().memory_bytes;
  *free = *total - heap.used[CurrentDevice()];
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  RETURN_IF_CUDA_FAILS(CheckNotCapturing());
  *pointer = std::aligned_alloc(kPage, Mapped(bytes));
  if (*pointer == nullptr) return Note(cudaErrorMemoryAllocation);
  const std::lock_guard lock(heap.mutex);
  heap.pinned[static_cast<char*>(*pointer)] = bytes;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  RETURN_IF_CUDA_FAILS(cudaDeviceSynchronize());
  const std::lock_guard lock(heap.mutex);
  heap.pinned.erase(static_cast<char*>(pointer));
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {};
  if (IsPinned(pointer)) attributes->type = cudaMemoryTypeHost;
  if (const std::shared_ptr<Allocation> allocation = FindAllocation(pointer)) {
    attributes->type = cudaMemoryTypeDevice;
    attributes->device = allocation->device;
  }
  return cudaSuccess;
}

}  // extern "C"
}  // namespace lockstep::gpu_double
