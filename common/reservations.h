#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/files.h"
#include "common/nvml.h"

// What the plugin's ledger on a node holds, for the plugin and for `rebatch gpus`.
namespace rebatch {

using JobId = std::uint32_t;

inline constexpr const char* kDefaultStateFolder = "/run/rebatch";

struct ReservedGpu {
  std::string uuid;
  int slurm_index = -1;  // -1 where Slurm does not manage it
  Bytes total = 0;
  Bytes capacity = 0;  // what all reservations together may take
  Bytes bytes = 0;
  bool takes_limits = false;

  bool operator==(const ReservedGpu&) const = default;
};

struct Reservation {
  JobId job = 0;
  std::uint32_t uid = 0;
  std::string cgroup;  // a part of the cgroup path of each of the job's processes: "/job_12"
  std::vector<ReservedGpu> gpus;

  const ReservedGpu* find(std::string_view uuid) const;
  bool operator==(const Reservation&) const = default;
};

using BytesByGpu = std::map<std::string, Bytes>;

std::string format_reservation(const Reservation& reservation);
std::optional<Reservation> parse_reservation(std::string_view text);
std::string format_totals(const BytesByGpu& totals);
BytesByGpu sum_by_gpu(const std::vector<Reservation>& reservations);

// The state folder. Everything in it is root's, and is replaced by renaming, so a reader needs no lock.
class StateFolder {
 public:
  struct Contents {
    std::vector<Reservation> reservations;
    std::vector<JobId> unreadable;  // damaged, or private
  };

  explicit StateFolder(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }
  fs::path jobs_folder() const { return path_ / "jobs"; }
  fs::path job_file(JobId job) const { return jobs_folder() / std::to_string(job); }
  // The sum for each GPU, which everyone may see.
  fs::path totals_file() const { return path_ / "totals"; }
  // Each slurmstepd keeps a lock on byte JOB of this file, so the kernel knows which jobs still run.
  fs::path alive_file() const { return path_ / "alive"; }

  std::vector<JobId> jobs() const;
  std::optional<Reservation> read(JobId job) const;
  Contents read_all() const;
  BytesByGpu totals() const;

  // Only root can tell; for others no job has ended.
  bool has_ended(JobId job) const;

 private:
  fs::path path_;
};

// Who really holds a GPU's memory.
struct GpuUse {
  std::map<JobId, Bytes> by_job;  // has each job with a reservation on the GPU
  Bytes foreign = 0;              // everything else, listed by the driver or not
};

// `root` stands for "/".
GpuUse attribute_use(const Gpu& gpu, const std::vector<Reservation>& reservations,
                     const fs::path& root = "/");

}  // namespace rebatch
