#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>

#include "spank_plugin/request.h"
#include "spank_plugin/settings.h"

// What sbatch, salloc and srun should ask of Slurm for a request.
namespace rebatch::plugin {

// By long name, those of kSlurmOptions that the user gave, in a script, the environment or the command.
using SlurmOptions = std::map<std::string, std::string>;

inline constexpr std::array kSlurmOptions{
    "gres",          "gpus",      "gpus-per-node", "gpus-per-socket", "gpus-per-task", "ntasks-per-gpu",
    "tres-per-task", "partition", "jobid"};

struct Submission {
  SlurmOptions added;
  bool partial_step = false;  // a step that picks its own part of the job's GPUs, or none of them
};

// Throws UserError for a job that no node would admit.
Submission plan_submission(const Request& request, const SlurmOptions& given, const Settings& settings);

}  // namespace rebatch::plugin
