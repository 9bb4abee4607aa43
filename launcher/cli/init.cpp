#include <CLI/CLI.hpp>
#include <fcntl.h>
#include <unistd.h>

#include "common/error.h"
#include "common/files.h"
#include "common/words.h"
#include "launcher/cli/commands.h"
#include "launcher/slurm/batch_script.h"

namespace rebatch {
namespace {

const std::map<std::string, std::string_view>& job_files() {
  static const std::map<std::string, std::string_view> kFiles{
#include "job_files.inc"
  };
  return kFiles;
}

constexpr std::string_view kResourceHints = R"(
[resources]
# nodes = 2
# ranks_per_node = 8      # one a GPU
# host_memory = "64G"     # per node
# device = "cpu"          # without it, `submit` asks for GPUs
)";

constexpr std::string_view kSlurmHints = R"(
[slurm]                   # for `rebatch submit`
# partition = "gpu"
# account = "my-project"
# time = "24:00:00"       # a run that needs longer goes on in the next allocation
)";

// The keys that every job has are explained here, and not in each file.
std::string explained(const std::string& line) {
  for (const auto& [start, comment] :
       {std::pair{"dir = ", "the results go here; paths start at this file's folder"},
        {"global = ", "examples in a step, over all GPUs; running out of memory never changes it"}}) {
    if (line.starts_with(start) && line.find('#') == std::string::npos)
      return fmt::format("{:<24}  # {}", line, comment);
  }
  return line;
}

// The paths in configs/ lead out of that folder, and those of a user's file start beside it.
std::string starting_text(std::string_view config) {
  std::string text;
  for (const std::string& line : split(trimmed(replace_all(config, "\"../", "\"")), '\n'))
    text += explained(line) + "\n";
  if (text.find("\n[resources]") == std::string::npos) text += kResourceHints;
  if (text.find("\n[slurm]") == std::string::npos) text += kSlurmHints;
  return text;
}

void write_job_file(const std::string& model, fs::path file) {
  if (file.empty() || fs::is_directory(file)) file /= model + ".toml";
  const Fd fd(open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!fd && errno == EEXIST) {
    throw UserError("{} exists already; name another file: rebatch init {} FILE.toml", file.string(), model);
  }
  if (!fd) throw_errno("cannot write {}", file.string());
  if (!write_all(fd.get(), starting_text(job_files().at(model))) || fsync(fd.get()) != 0) {
    const int code = errno;
    unlink(file.c_str());
    errno = code;
    throw_errno("cannot write {}", file.string());
  }
  fmt::print("Wrote {0}. Edit it, then `rebatch run {1}` here, or `rebatch submit {1}` on Slurm.\n",
             file.string(), shell_word(file));
}

}  // namespace

void add_init_command(CLI::App& app) {
  struct Options {
    std::string model;
    std::string file;
  };
  const auto options = std::make_shared<Options>();
  std::vector<std::string> names;
  for (const auto& file : job_files()) names.push_back(file.first);
  CLI::App* command = app.add_subcommand("init", "Write a job file to start from");
  command->add_option("MODEL", options->model, "A -small one learns on a CPU; script is for your own code")
      ->required()
      ->transform(CLI::IsMember(names, CLI::ignore_case));
  command->add_option("FILE", options->file, "It is never overwritten [MODEL.toml]");
  command->footer("Example: rebatch init demucs");
  command->callback([options] { write_job_file(options->model, options->file); });
}

}  // namespace rebatch
