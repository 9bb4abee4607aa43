// How the first node's call lets the others in. They must bring the run's secret, and nothing that they have
// in common is private but the user's files, so it goes through one of those.
#pragma once

#include "launcher/step/layout.h"
#include "launcher/torchrun/options.h"

namespace rebatch::torchrun {

struct Notice {
  std::string launch;  // tells this call of the first node from earlier ones
  std::string terms;   // what all nodes must agree on
  Invitation invitation;
  int status = -1;  // once the run has ended
};

class MeetingFile {
 public:
  explicit MeetingFile(const Options& options);

  const fs::path& file() const { return file_; }
  const std::string& terms() const { return terms_; }

  void post(const Notice& notice) const;
  std::optional<Notice> read() const;

 private:
  fs::path file_;
  std::string terms_;
};

}  // namespace rebatch::torchrun
