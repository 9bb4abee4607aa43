#include "launcher/torchrun/workload.h"

#include <fcntl.h>

#include "common/environment.h"
#include "common/error.h"

namespace rebatch::torchrun {
namespace {

std::string gpu_of(std::int64_t local_rank) {
  const auto visible = env_text("CUDA_VISIBLE_DEVICES");
  if (!visible) return std::to_string(local_rank);
  const std::vector<std::string> gpus = split(*visible, ',');
  if (local_rank < std::ssize(gpus)) return gpus[local_rank];
  throw UserError("CUDA_VISIBLE_DEVICES={} has no GPU for local rank {}; lower --nproc-per-node", *visible,
                  local_rank);
}

}  // namespace

TorchrunWorkload::TorchrunWorkload(const Options& options, fs::path logs)
    : ScriptWorkload(options.job, options.script), torchrun_(options), logs_(std::move(logs)) {
  error_files_.resize(options.nodes * options.ranks_per_node);
  check_world(std::ssize(error_files_));
  if (options.script.template_file && options.nodes > 1 && !options.keeps_run)
    throw UserError("on several nodes --template needs --dir, a folder that they share, for the filled copy");
  if (options.virtual_local_rank) gpu_of(options.ranks_per_node - 1);
}

std::optional<Json> TorchrunWorkload::prepare(agent::Start& start, const AttemptPlan& plan,
                                              const RankPlace& place, const History& history) {
  ScriptWorkload::prepare(start, plan, place, history);
  const std::int64_t attempt = restarts();
  const std::string local_rank = std::to_string(place.local_rank);
  for (std::size_t word = 1; word < start.argv.size(); ++word)
    start.argv[word] = substitute(start.argv[word], {{"local_rank", local_rank}});

  auto& environment = start.environment;
  environment["ROLE_NAME"] = torchrun_.role;
  environment["TORCHELASTIC_RUN_ID"] = torchrun_.run_id;
  environment["TORCHELASTIC_SIGNALS_TO_HANDLE"] = torchrun_.signal_names;
  environment["TORCHELASTIC_ERROR_FILE"] = "";
  if (torchrun_.address) environment["MASTER_ADDR"] = *torchrun_.address;
  if (torchrun_.port && attempt == 0) environment["MASTER_PORT"] = std::to_string(*torchrun_.port);
  if (torchrun_.virtual_local_rank) {
    environment["LOCAL_RANK"] = "0";
    environment["CUDA_VISIBLE_DEVICES"] = gpu_of(place.local_rank);
  }
  start.ignores_warnings = false;

  fs::path folder;
  if (!logs_.empty()) {
    // Nodes may share the file system, and their local ranks are the same.
    folder = fmt::format("{}{}/attempt_{}", logs_.string(),
                         place.node == 0 ? "" : fmt::format("_{}", place.node), attempt);
    start.folder = folder / local_rank;
    environment["TORCHELASTIC_ERROR_FILE"] = folder / local_rank / "error.json";
  }
  error_files_[place.agent.rank] = environment["TORCHELASTIC_ERROR_FILE"];
  route_output(start, place, folder);
  return std::nullopt;
}

bool TorchrunWorkload::is_finished(const History& history) const {
  ScriptWorkload::is_finished(history);  // for its refusal of another global batch
  return false;
}

StopRules TorchrunWorkload::stop_rules() const {
  StopRules rules = ScriptWorkload::stop_rules();
  rules.passed_on = torchrun_.signals;
  return rules;
}

void TorchrunWorkload::describe(FailedAttempt& attempt, const AttemptEvidence& evidence,
                                const History& history) const {
  ScriptWorkload::describe(attempt, evidence, history);
  // Without a run folder that stays, there is no place for the copy that going back needs.
  if (attempt.checkpoint && !torchrun_.keeps_run) attempt.checkpoint->older.reset();
}

std::vector<std::string> TorchrunWorkload::carry_out(const FailedAttempt& attempt,
                                                     const AttemptEvidence& evidence) {
  if (attempt.decision->action == Decision::Action::kFail) hand_on_error_file(attempt.death, evidence);
  return ScriptWorkload::carry_out(attempt, evidence);
}

// For a scheduler that started torchrun as torchrun starts a worker.
void TorchrunWorkload::hand_on_error_file(const Death& death, const AttemptEvidence& evidence) const {
  const auto target = env_text("TORCHELASTIC_ERROR_FILE");
  const auto rank = death.rank;
  if (!target || !rank) return;
  Json error = Json::parse(read_file(error_files_[*rank]).value_or(""), nullptr, false);
  if (!error.contains("message")) return;
  const auto& exit = evidence.ranks[*rank].exit;
  if (exit && error["message"].is_object()) error["message"]["errorCode"] = exit->status;
  write_all(Fd(open(target->c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)).get(),
            json_line(error));
}

void TorchrunWorkload::route_output(agent::Start& start, const RankPlace& place,
                                    const fs::path& folder) const {
  const Logs& logs = torchrun_.logs;
  if (!torchrun_.keeps_run) start.log.clear();
  if (folder.empty()) return;
  const bool shown = logs.shown_ranks.empty() || logs.shown_ranks.contains(place.local_rank);
  for (std::size_t stream = 0; stream < start.routes.size(); ++stream) {
    agent::Route& route = start.routes[stream];
    const std::string name = stream == 0 ? "stdout.log" : "stderr.log";
    const bool teed = logs.tee.has(place.local_rank, stream);
    if (teed || logs.redirects.has(place.local_rank, stream)) route.file = fs::path(start.folder) / name;
    route.hidden = !shown || (!teed && !route.file.empty());
    if (!teed) continue;
    route.prefix =
        substitute(env_text("TORCHELASTIC_LOG_LINE_PREFIX_TEMPLATE").value_or("[${role_name}${local_rank}]:"),
                   {{"role_name", torchrun_.role},
                    {"rank", std::to_string(place.agent.rank)},
                    {"local_rank", std::to_string(place.local_rank)}});
    route.matches = logs.matches[stream];
    if (!route.matches.empty()) route.matches_file = folder / ("filtered_" + name);
  }
}

}  // namespace rebatch::torchrun
