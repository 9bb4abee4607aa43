#include "tests/fuzz/laws.h"

#include <CLI/CLI.hpp>

#include "common/cgroup.h"
#include "common/error.h"
#include "common/job/protocol.h"
#include "launcher/agent/exact_text.h"
#include "launcher/agent/node.h"
#include "launcher/cause/classifier/classifier.h"
#include "launcher/cause/script_output.h"
#include "launcher/cli/torchrun.h"
#include "launcher/doctor/findings.h"
#include "launcher/slurm/batch_script.h"
#include "launcher/slurm/requeue.h"
#include "launcher/workload/placeholders.h"
#include "tests/temporary_tree.h"
#include "trainers/engine/storage/safetensors.h"

namespace rebatch {
namespace {

void require(bool holds, const char* law) {
  if (!holds) throw std::logic_error(law);
}

const TemporaryTree& scratch_tree() {
  static const TemporaryTree kTree;
  return kTree;
}

bool size_laws(const std::string& text) {
  const auto size = parse_size(text);
  if (!size) return false;
  require(*size > 0 && *size < Bytes{1} << 50, "a size is in range");
  const auto shown = parse_size(format_size(*size));
  require(*size < kKiB || *size >> 49 != 0 || std::abs(shown.value_or(0) - *size) <= *size / 16,
          "a size reads back as it is shown");
  return true;
}

// The first line is an override, and the rest the file.
bool job_laws(const std::string& text) try {
  const std::size_t end = std::min(text.find('\n'), text.size());
  JobSource source{"job.toml", "/home/a", text.substr(end)};
  if (end > 0) source.overrides.push_back(text.substr(0, end));
  Settings settings(source);
  const Job job = Job::read(settings);
  if (settings.has("script.command")) ScriptOptions::read(settings).check(job);
  settings.reject_unknown();
  require(job.dir.is_absolute() && job.global_batch % job.group == 0, "a job is sound");
  require(job.nodes.value_or(1) * job.ranks_per_node.value_or(1) <= kMaxRanks, "a job has few enough ranks");
  const std::vector<std::string> options = sbatch_options(job, true);
  require(split(batch_script(options, {"true"}), '\n').size() == options.size() + 4, "an option is one line");
  require(Json::parse(json_line(source)).get<JobSource>().overrides == source.overrides,
          "the trainer gets the same job");
  return true;
} catch (const UserError&) {
  return false;
}

bool placeholder_laws(const std::string& text) {
  const Words command = split(text, '\n');
  const Words filled = fill_placeholders(command, {4, 2, 8, 4, 1, 1, {"--resume"}, "a.pt"});
  require(filled.size() == command.size(), "a word stays one word");
  for (const auto name : {kMicroBatch, kAccumulate, kWorldBatch, kEvalBatch, kWorkers, kRank})
    require(!has_placeholder(filled, name), "every placeholder is filled");
  require(text.find('{') != text.npos || filled == command, "other text stays");
  require(shell_line(command).find("\n#") == text.npos, "no word passes for a directive");
  return !misspelt_placeholder(command);
}

bool torchrun_laws(const std::string& text) try {
  require(text.find('$') != text.npos || torchrun::substitute(text, {{"local_rank", "0"}}) == text,
          "text without $ stays");
  torchrun::substitute(text, {{"local_rank", "0"}});
  const torchrun::Options options = parse_torchrun(split(text, '\n'));
  const std::int64_t world = options.nodes * options.ranks_per_node;
  require(world > 0 && world <= kMaxRanks && !options.script.command.empty(),
          "there are ranks and a command");
  require(options.meeting.node >= 0 && options.meeting.node < options.nodes, "this node is one of them");
  require(options.port.value_or(1) > 0 && options.port < 65536, "a port is a port");
  return true;
} catch (const UserError&) {
  return false;
} catch (const CLI::RuntimeError&) {
  return false;
}

bool slurm_laws(const std::string& text) {
  const auto seconds = parse_slurm_duration(text);
  const auto least = least_per_node(text);
  require(seconds.value_or(0) >= 0 && least.value_or(1) > 0, "times and counts are not negative");
  const std::vector<std::string> options = successor_options(parse_job_fields(text));
  for (const std::string& option : options) require(option.starts_with("--"), "a field makes an option");
  const doctor::ClusterFacts facts{{true, "", plugin_version_in(text)}, "", doctor::parse_slurm_config(text)};
  require(!doctor::judge_cluster(facts).empty(), "the doctor has something to say");
  const auto visible = agent::visible_among({{.uuid = "GPU-a"}, {.uuid = "GPU-b"}}, text.c_str());
  require(visible.size() <= 2, "no GPU shows twice");
  return seconds || least || !options.empty() || !facts.config.empty() || !visible.empty();
}

bool log_laws(const std::string& text) {
  LogClassifier whole;
  LogClassifier halves;
  whole.feed(text);
  halves.feed(std::string_view(text).substr(0, text.size() / 2));
  halves.feed(std::string_view(text).substr(text.size() / 2));
  const Finding one = whole.finish(1);
  const Finding other = halves.finish(1);
  require(one.cause == other.cause && one.line == other.line, "how a log arrives makes no difference");
  require(Json::parse(json_line(one.line)) == one.line, "the decisive line is UTF-8");
  require(one.requested_bytes.value_or(0) >= 0 && reserved_but_unused(text).value_or(0) >= 0,
          "sizes are not negative");
  activity_in_traceback(text);
  activity_in_last_line(text);
  first_position(text);
  return last_position(text).step || !one.line.empty();
}

// The first line is of /proc/self/cgroup, the second a limit, and the rest every other file.
bool cgroup_laws(const std::string& text) {
  std::vector<std::string> lines = split(text, '\n');
  lines.resize(2);
  scratch_tree().put("proc/self/cgroup", lines[0] + "\n");
  for (const char* file : {"job/memory.max", "memory/job/memory.limit_in_bytes"})
    scratch_tree().put(std::string("sys/fs/cgroup/") + file, lines[1]);
  for (const char* file : {"job/memory.stat", "job/memory.events", "memory/job/memory.stat"})
    scratch_tree().put(std::string("sys/fs/cgroup/") + file, text);
  const auto cgroup = MemoryCgroup::of("self", scratch_tree().root());
  if (!cgroup) return false;
  require(cgroup->folder().lexically_normal().string().starts_with(
              (scratch_tree().root() / "sys/fs/cgroup").string()),
          "a cgroup is under its mount");
  require(cgroup->limit().value_or(0) >= 0 && cgroup->available().value_or(0) < Bytes{1} << 60,
          "a limit is a size");
  cgroup->oom_kills();
  return cgroup->limit().has_value();
}

template <typename... Messages>
bool reads_back(const Json& json) {
  const auto check = [&](const auto& message) {
    using Message = std::decay_t<decltype(*message)>;
    if (message) require(decode<Message>(encode(*message)).has_value(), "a message reads back");
    return message.has_value();
  };
  return (check(decode<Messages>(json)) || ...);
}

bool message_laws(const std::string& text) try {
  require(agent::narrow_bytes(Json::parse(json_line(agent::widen_bytes(text)))) == text, "any bytes travel");
  const Json json = Json::parse(text);
  agent::narrow_bytes(json);
  return reads_back<agent::Hello, agent::Usage, agent::GpuSurvey, agent::Exited, agent::Start, agent::Kill,
                    protocol::Assignment, protocol::Share, protocol::StepDone, protocol::Failure>(json);
} catch (const Json::exception&) {
  return false;
} catch (const UserError&) {
  return false;
}

// The first line is the header, and the rest the data.
bool safetensors_laws(const std::string& text) try {
  const std::uint64_t length = text.find('\n');
  const std::string bytes = std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
  const SafetensorsFile file(scratch_tree().put("file.safetensors", bytes));
  for (const auto& [name, tensor] : file.tensors())
    require(text.find(tensor.bytes, length) != text.npos, "a tensor lies in the data");
  if (file.has_checksum()) file.verify();
  return true;
} catch (const DamagedFile&) {
  return false;
}

}  // namespace

bool check_laws(std::string_view input) {
  static const std::map<char, bool (*)(const std::string&)> kLaws{
      {'z', size_laws},     {'j', job_laws},     {'p', placeholder_laws},
      {'t', torchrun_laws}, {'s', slurm_laws},   {'l', log_laws},
      {'c', cgroup_laws},   {'m', message_laws}, {'h', safetensors_laws}};
  return !input.empty() && kLaws.contains(input[0]) && kLaws.at(input[0])(std::string(input.substr(1)));
}

}  // namespace rebatch
