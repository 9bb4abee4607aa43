#include "launcher/torchrun/node.h"

#include <cstdlib>

#include "common/environment.h"
#include "common/error.h"
#include "launcher/coordinator/coordinator.h"
#include "launcher/torchrun/follower.h"
#include "launcher/torchrun/workload.h"

namespace rebatch::torchrun {
namespace {

// Only its owner can enter it.
fs::path make_unique_folder(const fs::path& parent, std::string prefix) {
  std::replace(prefix.begin(), prefix.end(), '/', '_');
  std::error_code ignored;
  fs::create_directories(parent, ignored);
  std::string path = fs::absolute(parent) / (prefix + "_XXXXXX");
  if (mkdtemp(path.data()) == nullptr) throw_errno("cannot make a folder for logs in {}", parent.string());
  return path;
}

// It stays only if a worker has left a file in it.
class TemporaryFolder {
 public:
  TemporaryFolder() : path_(make_unique_folder(fs::temp_directory_path(), "torchelastic")) {}
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(run_folder(), ignored);
    for (fs::recursive_directory_iterator entry(path_, ignored), end; entry != end;
         entry.increment(ignored)) {
      if (!entry->is_directory(ignored)) return;
    }
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }
  fs::path run_folder() const { return path_ / "run"; }

 private:
  fs::path path_;
};

int lead(Options& options, const std::optional<Followers>& followers) {
  const TemporaryFolder temporary;
  options.job.dir = options.keeps_run ? fs::absolute(options.job.dir) : temporary.run_folder();
  const fs::path parent = options.logs.folder.empty() ? temporary.path() : fs::path(options.logs.folder);
  TorchrunWorkload workload(options, parent == "/dev/null" ? "" : make_unique_folder(parent, options.run_id));

  std::vector<std::string> nodes{host_name()};
  for (std::int64_t node = 1; node < options.nodes; ++node) nodes.push_back(fmt::format("node {}", node));
  Layout layout(nodes, options.nodes * options.ranks_per_node);
  layout.followers = followers;
  // Like torchrun, this keeps to the node that it was started on, and leaves requeueing to the batch script.
  return coordinate(options.job, workload, std::nullopt, std::move(layout)) == 0 ? 0 : kFailedStatus;
}

}  // namespace

int run_node(Options options) {
  if (options.nodes == 1) return lead(options, std::nullopt);
  const MeetingFile meeting_file(options);
  if (options.meeting.node > 0) return follow(options, meeting_file);

  Notice notice{random_token(8), meeting_file.terms()};
  const auto invite = [&](const Invitation& invitation) {
    notice.invitation = {options.address.value_or(invitation.host), invitation.port, invitation.secret};
    meeting_file.post(notice);
  };
  notice.status = lead(options, Followers{invite, options.meeting.patience});
  notice.invitation = {};
  meeting_file.post(notice);
  return notice.status;
}

}  // namespace rebatch::torchrun
