#include <dlfcn.h>
#include <net/if.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/cgroup.h"
#include "common/child_call.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/job/scratch.h"
#include "common/words.h"
#include "launcher/agent/node.h"
#include "launcher/doctor/facts.h"
#include "launcher/workload/trainer_workload.h"

namespace rebatch::doctor {
namespace {

constexpr std::chrono::seconds kPatience{60};

void gather_gpus(NodeFacts& facts) try {
  const auto gpus = survey_gpus();
  if (!gpus) return;
  facts.has_driver = true;
  facts.gpus = agent::visible_among(*gpus, std::getenv("CUDA_VISIBLE_DEVICES"));
  facts.hidden_gpus = gpus->size() - facts.gpus.size();
  for (const Gpu& gpu : facts.gpus) {
    for (const GpuProcess& process : gpu.processes) facts.owners[process.pid] = agent::owner_of(process.pid);
  }
} catch (const UserError& error) {
  facts.driver_failure = error.what();
}

// PyTorch's wheels bring their own NCCL, which wins over the loader's. Importing torch would take seconds.
std::string nccl_library() try {
  const fs::path beside = own_program().parent_path() / "python3";
  const Captured answer = capture({{fs::exists(beside) ? beside : beside.filename(), "-c",
                                    "import nvidia.nccl as package; print(list(package.__path__)[0])"}},
                                  Errors::kCapture, kPatience);
  return answer.status == 0 ? trimmed(answer.output) + "/lib/libnccl.so.2" : "libnccl.so.2";
} catch (const UserError&) {
  return "libnccl.so.2";
}

int nccl_version() try {
  const auto ask = [path = nccl_library()] {
    int version = 0;
    void* library = dlopen(path.c_str(), RTLD_LAZY);
    void* function = library != nullptr ? dlsym(library, "ncclGetVersion") : nullptr;
    if (function != nullptr) reinterpret_cast<int (*)(int*)>(function)(&version);
    return std::to_string(version);
  };
  return static_cast<int>(parse_integer(call_in_child(ask, kPatience).value_or("")).value_or(0));
} catch (const std::runtime_error&) {
  return 0;
}

void gather_network(NodeFacts& facts) {
  if (auto* names = if_nameindex()) {
    for (const auto* entry = names; entry->if_name != nullptr; ++entry)
      facts.interfaces.emplace_back(entry->if_name);
    if_freenameindex(names);
  }
  std::error_code missing;
  facts.has_infiniband = fs::directory_iterator("/sys/class/infiniband", missing) != fs::directory_iterator();
  rlimit lockable{};
  if (getrlimit(RLIMIT_MEMLOCK, &lockable) == 0 && lockable.rlim_cur != RLIM_INFINITY)
    facts.lockable = static_cast<Bytes>(lockable.rlim_cur);
}

Room room_in(const fs::path& folder) {
  std::error_code failed;
  const fs::space_info space = fs::space(folder, failed);
  return {folder, failed ? 0 : static_cast<Bytes>(space.available), access(folder.c_str(), W_OK) == 0};
}

}  // namespace

NodeFacts gather_node() {
  NodeFacts facts;
  facts.environment = own_environment();
  if (const auto cgroup = MemoryCgroup::of()) {
    facts.cgroup_version = cgroup->is_v2() ? 2 : 1;
    facts.memory_limit = cgroup->limit();
    facts.counts_kills = cgroup->oom_kills().has_value();
  }
  gather_gpus(facts);
  facts.nccl_version = nccl_version();
  gather_network(facts);
  facts.trainer = version_of(default_trainer());
  facts.here = room_in(fs::current_path());
  if (const auto scratch = find_scratch(std::nullopt)) facts.scratch = room_in(*scratch);
  facts.shared_memory = room_in("/dev/shm");
  return facts;
}

}  // namespace rebatch::doctor
