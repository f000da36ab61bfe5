// The C interface behind rocm_probe/_native.py. Functions that can fail return a hipError_t.

#include <hip/hip_runtime.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <new>

// hipcc passes its arguments through a shell, so the list arrives without quotes.
#define QUOTE(...) #__VA_ARGS__
#define QUOTE_VALUE(...) QUOTE(__VA_ARGS__)

#define TRY(call)                            \
  do {                                       \
    const hipError_t status = (call);        \
    if (status != hipSuccess) return status; \
  } while (false)

namespace {

constexpr unsigned kBlocks = 4096;
constexpr unsigned kThreads = 256;

template <typename Handle, hipError_t (*Release)(Handle)>
struct Owned {
  Handle handle = nullptr;

  Owned() = default;
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (handle) (void)Release(handle);
  }
};

using DeviceMemory = Owned<void*, hipFree>;
using PinnedMemory = Owned<void*, hipHostFree>;
using Event = Owned<hipEvent_t, hipEventDestroy>;

// Integer arithmetic, so that host and device must agree exactly. Every step is invertible, so
// a word that lands at the wrong index is noticed.
__host__ __device__ uint32_t scramble(uint32_t word) {
  word = (word + 1) * 2654435761u;
  return word ^ (word >> 15);
}

__device__ size_t first_index() { return size_t{blockIdx.x} * kThreads + threadIdx.x; }

__global__ void scramble_words(uint32_t* words, size_t count) {
  for (size_t i = first_index(); i < count; i += kBlocks * kThreads) words[i] = scramble(words[i]);
}

__global__ void copy_vectors(uint4* to, const uint4* from, size_t count) {
  for (size_t i = first_index(); i < count; i += kBlocks * kThreads) to[i] = from[i];
}

// Mean time of one `enqueue`, after a first call that pays for loading code and mapping pages.
template <typename Enqueue>
hipError_t measure(int repeats, double* seconds, Enqueue enqueue) {
  Event start, stop;
  TRY(hipEventCreate(&start.handle));
  TRY(hipEventCreate(&stop.handle));
  TRY(enqueue());
  TRY(hipEventRecord(start.handle));
  for (int i = 0; i < repeats; ++i) TRY(enqueue());
  TRY(hipEventRecord(stop.handle));
  TRY(hipEventSynchronize(stop.handle));
  float milliseconds = 0;
  TRY(hipEventElapsedTime(&milliseconds, start.handle, stop.handle));
  *seconds = milliseconds / 1e3 / repeats;
  return hipSuccess;
}

}  // namespace

extern "C" {

struct ProbeDevice {
  char name[256];
  char architecture[256];
  uint64_t memory_bytes;
  int32_t compute_units;
};

struct ProbeSeconds {
  double host_to_device;
  double device_to_host;
  double on_device;
};

const char* probe_architectures() { return QUOTE_VALUE(PROBE_ARCHITECTURES); }

const char* probe_error_name(hipError_t error) { return hipGetErrorName(error); }

hipError_t probe_device_count(int* count) {
  *count = 0;
  const hipError_t status = hipGetDeviceCount(count);
  return status == hipErrorNoDevice ? hipSuccess : status;
}

hipError_t probe_describe(int device, ProbeDevice* out) {
  hipDeviceProp_t properties;
  TRY(hipGetDeviceProperties(&properties, device));
  std::snprintf(out->name, sizeof out->name, "%s", properties.name);
  std::snprintf(out->architecture, sizeof out->architecture, "%s", properties.gcnArchName);
  out->memory_bytes = properties.totalGlobalMem;
  out->compute_units = properties.multiProcessorCount;
  return hipSuccess;
}

hipError_t probe_count_wrong_words(int device, size_t count, size_t* wrong) {
  const size_t bytes = count * sizeof(uint32_t);
  const std::unique_ptr<uint32_t[]> words(new (std::nothrow) uint32_t[count]);
  if (!words) return hipErrorOutOfMemory;
  for (size_t i = 0; i < count; ++i) words[i] = static_cast<uint32_t>(i);

  DeviceMemory memory;
  TRY(hipSetDevice(device));
  TRY(hipMalloc(&memory.handle, bytes));
  TRY(hipMemcpy(memory.handle, words.get(), bytes, hipMemcpyHostToDevice));
  scramble_words<<<kBlocks, kThreads>>>(static_cast<uint32_t*>(memory.handle), count);
  TRY(hipGetLastError());
  TRY(hipMemcpy(words.get(), memory.handle, bytes, hipMemcpyDeviceToHost));

  *wrong = 0;
  for (size_t i = 0; i < count; ++i) *wrong += words[i] != scramble(static_cast<uint32_t>(i));
  return hipSuccess;
}

// `bytes` is a multiple of 16.
hipError_t probe_time_copies(int device, size_t bytes, int repeats, ProbeSeconds* out) {
  PinnedMemory host;
  DeviceMemory from, to;
  TRY(hipSetDevice(device));
  TRY(hipHostMalloc(&host.handle, bytes));
  TRY(hipMalloc(&from.handle, bytes));
  TRY(hipMalloc(&to.handle, bytes));
  TRY(measure(repeats, &out->host_to_device, [&] {
    return hipMemcpyAsync(from.handle, host.handle, bytes, hipMemcpyHostToDevice);
  }));
  TRY(measure(repeats, &out->device_to_host, [&] {
    return hipMemcpyAsync(host.handle, from.handle, bytes, hipMemcpyDeviceToHost);
  }));
  return measure(repeats, &out->on_device, [&] {
    copy_vectors<<<kBlocks, kThreads>>>(static_cast<uint4*>(to.handle),
                                        static_cast<const uint4*>(from.handle),
                                        bytes / sizeof(uint4));
    return hipGetLastError();
  });
}

}  // extern "C"
