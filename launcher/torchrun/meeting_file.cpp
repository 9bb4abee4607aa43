#include "launcher/torchrun/meeting_file.h"

#include <fmt/ranges.h>
#include <sys/stat.h>

#include "common/environment.h"
#include "common/error.h"
#include "common/json_record.h"
#include "launcher/agent/exact_text.h"
#include "launcher/run_folder/fits.h"

namespace rebatch {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Invitation, host, port, secret)

namespace torchrun {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Notice, launch, terms, invitation, status)

namespace {

// A notice must outlive its writer, so the next writers clear it away.
void remove_old_notices(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::days(30);
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, gone)) {
    if (entry.last_write_time(gone) < long_ago && !gone) fs::remove(entry, gone);
  }
}

}  // namespace

MeetingFile::MeetingFile(const Options& options)
    : file_(cache_folder() / "meetings" / resources_key(options.meeting.name)) {
  const auto gpus = options.virtual_local_rank ? env_text("CUDA_VISIBLE_DEVICES") : std::nullopt;
  terms_ = agent::widen_bytes(fmt::format("--nnodes {} --nproc-per-node {} {}{}", options.nodes,
                                          options.ranks_per_node, fmt::join(options.script.command, " "),
                                          gpus ? " with CUDA_VISIBLE_DEVICES=" + *gpus : ""));
  const fs::path folder = file_.parent_path();
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  if (!is_private_folder(folder)) {
    throw UserError(
        "the nodes meet in {}, which must be a folder for you alone; set XDG_CACHE_HOME to a place "
        "that all nodes share",
        folder.string());
  }
}

void MeetingFile::post(const Notice& notice) const {
  replace_file(file_, json_line(notice), Sync::kYes);
  if (notice.status >= 0) remove_old_notices(file_.parent_path());
}

std::optional<Notice> MeetingFile::read() const {
  // Opening the folder makes NFS forget what it knew of the file.
  std::error_code ignored;
  const fs::directory_iterator refresh(file_.parent_path(), ignored);
  return parse_record<Notice>(read_file(file_).value_or(""));
}

}  // namespace torchrun
}  // namespace rebatch
