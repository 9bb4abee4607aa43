#include "common/reservations.h"

#include <fcntl.h>

#include <algorithm>

#include "common/environment.h"
#include "common/json_record.h"

namespace rebatch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ReservedGpu, uuid, slurm_index, total, capacity, bytes, takes_limits)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Reservation, job, uid, cgroup, gpus)

namespace {

bool is_plausible(const ReservedGpu& gpu) {
  return !gpu.uuid.empty() && 0 < gpu.bytes && gpu.bytes <= gpu.capacity && gpu.capacity <= gpu.total &&
         gpu.total < kMiB * kGiB;
}

// A user can give a cgroup of their own any name, so the owner must match too.
bool owns_process(const Reservation& reservation, const fs::path& process) {
  const std::string cgroups = read_file(process / "cgroup").value_or("");
  return cgroups.find(reservation.cgroup + '/') != std::string::npos &&
         keyed_number(read_file(process / "status").value_or(""), "Uid:") == reservation.uid;
}

}  // namespace

const ReservedGpu* Reservation::find(std::string_view uuid) const {
  const auto found =
      std::find_if(gpus.begin(), gpus.end(), [&](const auto& gpu) { return gpu.uuid == uuid; });
  return found == gpus.end() ? nullptr : &*found;
}

std::string format_reservation(const Reservation& reservation) {
  return nlohmann::json(reservation).dump() + '\n';
}

std::optional<Reservation> parse_reservation(std::string_view text) {
  auto parsed = parse_record<Reservation>(text);
  if (!parsed || parsed->gpus.empty() ||
      !std::all_of(parsed->gpus.begin(), parsed->gpus.end(), is_plausible)) {
    return std::nullopt;
  }
  return parsed;
}

std::string format_totals(const BytesByGpu& totals) { return nlohmann::json(totals).dump() + '\n'; }

BytesByGpu sum_by_gpu(const std::vector<Reservation>& reservations) {
  BytesByGpu totals;
  for (const auto& reservation : reservations) {
    for (const auto& gpu : reservation.gpus) totals[gpu.uuid] += gpu.bytes;
  }
  return totals;
}

std::vector<JobId> StateFolder::jobs() const {
  std::vector<JobId> found;
  if (!fs::exists(jobs_folder())) return found;
  for (const auto& entry : fs::directory_iterator(jobs_folder())) {
    if (const auto job = parse_integer(entry.path().filename().string())) found.push_back(*job);
  }
  std::sort(found.begin(), found.end());
  return found;
}

std::optional<Reservation> StateFolder::read(JobId job) const {
  auto reservation = parse_reservation(read_file(job_file(job)).value_or(""));
  if (!reservation || reservation->job != job) return std::nullopt;
  return reservation;
}

StateFolder::Contents StateFolder::read_all() const {
  Contents contents;
  for (const JobId job : jobs()) {
    if (auto reservation = read(job)) {
      contents.reservations.push_back(std::move(*reservation));
    } else {
      contents.unreadable.push_back(job);
    }
  }
  return contents;
}

BytesByGpu StateFolder::totals() const {
  return parse_record<BytesByGpu>(read_file(totals_file()).value_or("")).value_or(BytesByGpu{});
}

bool StateFolder::has_ended(JobId job) const {
  const Fd alive(open(alive_file().c_str(), O_RDONLY | O_CLOEXEC));
  struct flock probe = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = job, .l_len = 1};
  return alive && fcntl(alive.get(), F_OFD_GETLK, &probe) == 0 && probe.l_type == F_UNLCK;
}

GpuUse attribute_use(const Gpu& gpu, const std::vector<Reservation>& reservations, const fs::path& root) {
  GpuUse use{.foreign = gpu.used()};
  for (const auto& reservation : reservations) {
    if (reservation.find(gpu.uuid) == nullptr) continue;
    Bytes& held = use.by_job[reservation.job];
    for (const auto& process : gpu.processes) {
      if (owns_process(reservation, root / "proc" / std::to_string(process.pid))) held += process.bytes;
    }
    use.foreign = std::max<Bytes>(0, use.foreign - held);
  }
  return use;
}

}  // namespace rebatch
