// A libnvidia-ml.so.1 for machines with no GPU. Its own folder is the machine that
// tests/gpu/simulator/machine.h describes. It appends the limits that it is given to the file "limits" there,
// as "UUID CGROUP SOFT HARD" in bytes.

#include <dlfcn.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <list>
#include <string>
#include <utility>
#include <vector>

#include "common/nvml_abi.h"
#include "tests/gpu/simulator/machine.h"

namespace {

using namespace rebatch::nvml;
using namespace rebatch::simulator;
namespace fs = std::filesystem;

constexpr std::uint64_t kKeptByDriver = 256 * kMebibyte;
constexpr int kLost = 15, kMismatch = 18;

struct Device : ListedGpu {
  std::vector<Device*> instances;
};

std::list<Device> devices;
std::vector<Device*> cards;

fs::path own_folder() {
  Dl_info library{};
  dladdr(&devices, &library);
  return fs::path(library.dli_fname).parent_path();
}

Device* find_device(const std::string& uuid) {
  for (Device& device : devices) {
    if (device.uuid == uuid) return &device;
  }
  return nullptr;
}

struct FirstProcess {  // nvmlProcessInfo_v1_t
  std::uint32_t pid;
  std::uint64_t bytes;
};

template <typename Record>
int list_processes(const Device& device, unsigned* count, Record* records) {
  if (number_setting("FAKE_NVML_REFUSES") != 0) return kNoPermission;
  const std::vector<Holding> holdings = holdings_of(own_folder(), device.uuid);
  if (std::exchange(*count, holdings.size()) < holdings.size()) return kInsufficientSize;
  for (const Holding& holding : holdings) {
    *records++ = {static_cast<std::uint32_t>(holding.pid), holding.mebibytes * kMebibyte};
  }
  return kSuccess;
}

}  // namespace

extern "C" {

int nvmlInit_v2() {
  if (!devices.empty()) return kSuccess;
  for (const ListedGpu& device : listed_gpus(own_folder())) {
    while (device.kind == "hang") pause();
    if (device.kind == "crash") raise(SIGKILL);
    if (device.kind == "unloaded") return kDriverNotLoaded;
    if (device.kind == "mismatch") return kMismatch;
    (device.kind == "mig" ? cards.back()->instances : cards).push_back(&devices.emplace_back(Device{device}));
  }
  return kSuccess;
}

const char* nvmlErrorString(int status) { return status == kMismatch ? "version mismatch" : "not supported"; }

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = cards.size();
  return kSuccess;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Device** device) {
  *device = cards.at(index);
  return (*device)->kind == "lost" ? kLost : kSuccess;
}

int nvmlDeviceGetHandleByUUID(const char* uuid, Device** device) {
  *device = find_device(uuid);
  return *device == nullptr ? kNotFound : kSuccess;
}

int nvmlDeviceGetMigMode(Device* device, unsigned* current, unsigned* pending) {
  if (device->instances.empty()) return kNotSupported;
  *current = *pending = 1;
  return kSuccess;
}

int nvmlDeviceGetMaxMigDeviceCount(Device* /*device*/, unsigned* count) {
  *count = 7;
  return kSuccess;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Device* device, unsigned slot, Device** instance) {
  if (slot >= device->instances.size()) return kNotFound;
  *instance = device->instances[slot];
  return kSuccess;
}

int nvmlDeviceGetUUID(Device* device, char* text, unsigned size) {
  std::snprintf(text, size, "%s", device->uuid.c_str());
  return kSuccess;
}

int nvmlDeviceGetName(Device* /*device*/, char* text, unsigned size) {
  std::snprintf(text, size, "Stand-in");
  return kSuccess;
}

int nvmlDeviceGetMinorNumber(Device* device, unsigned* minor) {
  *minor = device->minor;
  return kSuccess;
}

// SIZE is what is left once the driver has taken its part.
int nvmlDeviceGetMemoryInfo_v2(Device* device, Memory* memory) {
  if (memory->version != 0x02000028 || !device->instances.empty()) return kInvalidArgument;
  if (device->kind == "integrated") return kNotSupported;
  const std::uint64_t usable = device->mebibytes * kMebibyte;
  *memory = {.total = usable + kKeptByDriver, .reserved = kKeptByDriver};
  memory->used = hog_mebibytes() * kMebibyte;
  for (const Holding& holding : holdings_of(own_folder(), device->uuid))
    memory->used += holding.mebibytes * kMebibyte;
  memory->free = usable - memory->used;
  return kSuccess;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Device* device, unsigned* count, Process* records) {
  return list_processes(*device, count, records);
}

int nvmlDeviceSetMemoryLimits_v1(Device* device, Limits* limits) {
  std::ofstream(own_folder() / "limits", std::ios::app)
      << device->uuid << ' ' << limits->cgroup << ' ' << limits->soft << ' ' << limits->hard << '\n';
  return fs::is_directory(limits->cgroup) ? kSuccess : kNotSupported;
}

// The rest is what PyTorch calls, or only looks for.

int nvmlInit() { return nvmlInit_v2(); }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, Device** device) {
  return nvmlDeviceGetHandleByIndex_v2(std::stoul(std::strchr(address, ':') + 1, nullptr, 16), device);
}

int nvmlDeviceGetComputeRunningProcesses(Device* device, unsigned* count, FirstProcess* records) {
  return list_processes(*device, count, records);
}

int nvmlSystemGetCudaDriverVersion_v2(int* version) {
  *version = 13000;
  return kSuccess;
}

int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }

}  // extern "C"
