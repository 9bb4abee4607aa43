// The Slurm job that was last queued for a run folder.
#pragma once

#include "common/files.h"

namespace rebatch {

inline fs::path submission_file(const fs::path& folder) { return folder / "slurm-job"; }

// Its id; empty if there has been none.
inline std::string submitted_job(const fs::path& folder) {
  const std::string text = read_file(submission_file(folder)).value_or("");
  return text.substr(0, text.find_first_of("\r\n"));
}

inline void record_submission(const fs::path& folder, const std::string& id) {
  replace_file(submission_file(folder), id + "\n");
}

}  // namespace rebatch
