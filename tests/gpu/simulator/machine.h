#pragma once

#include <unistd.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <vector>

#include "tests/gpu/simulator/settings.h"

// What a machine's processes share: which GPUs it has, and who holds how much of them. The simulated driver
// and the stand-in NVML read the same folder, so they agree. Sizes are in MiB.
//   gpus       lines: "gpu UUID SIZE MINOR", "mig UUID SIZE 0" (an instance of the GPU above), "lost - 0 0",
//              "integrated UUID 0 MINOR", or one word for a sick NVML: "hang", "crash", "unloaded",
//              "mismatch"
//   gpus.HOST  the same, for that host alone
//   held/PID   lines "UUID SIZE": what that process holds for as long as it lives
namespace rebatch::simulator {

inline constexpr std::uint64_t kMebibyte = 1 << 20;

struct ListedGpu {
  std::string kind, uuid;
  std::uint64_t mebibytes = 0;
  unsigned minor = 0;
};

struct Holding {
  int pid;
  std::uint64_t mebibytes;
};

inline std::string this_host() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

// A killed process loses its memory at once, and its pid only when its parent asks.
inline bool is_alive(int pid) {
  std::uint64_t pages = 0;
  std::ifstream("/proc/" + std::to_string(pid) + "/statm") >> pages;
  return pages > 0;
}

// FAKE_GPUS replaces the list, and FAKE_MIB the sizes.
inline std::vector<ListedGpu> listed_gpus(const std::filesystem::path& folder) {
  std::vector<ListedGpu> gpus;
  const std::filesystem::path own = folder / ("gpus." + this_host());
  if (folder.empty() || !text_setting("FAKE_GPUS").empty()) {
    for (unsigned index = 0; index < number_setting("FAKE_GPUS", 1); ++index) {
      gpus.push_back({"gpu", "GPU-" + std::to_string(index), 81079, index});
    }
  } else {
    std::ifstream text(std::filesystem::exists(own) ? own : folder / "gpus");
    for (ListedGpu gpu; text >> gpu.kind;) {
      text >> gpu.uuid >> gpu.mebibytes >> gpu.minor;
      gpus.push_back(gpu);
    }
  }
  for (ListedGpu& gpu : gpus) gpu.mebibytes = number_setting("FAKE_MIB", gpu.mebibytes);
  return gpus;
}

inline std::vector<Holding> holdings_of(const std::filesystem::path& folder, const std::string& uuid) {
  std::vector<Holding> holdings;
  if (folder.empty()) return holdings;
  for (const auto& file : std::filesystem::directory_iterator(folder / "held")) {
    const std::string name = file.path().filename();
    if (name.starts_with('.')) continue;  // still being written
    std::ifstream text(file.path());
    std::string held;
    for (Holding holding{std::stoi(name), 0}; text >> held >> holding.mebibytes;) {
      if (held == uuid && is_alive(holding.pid)) holdings.push_back(holding);
    }
  }
  return holdings;
}

// What a process that cannot be seen, as in another container, holds of each GPU.
inline std::uint64_t hog_mebibytes() {
  const std::string file = text_setting("FAKE_HOG_FILE");
  return file.empty() || std::filesystem::exists(file) ? number_setting("FAKE_HOG_MIB") : 0;
}

}  // namespace rebatch::simulator
