#include "launcher/step/step.h"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/clock.h"
#include "common/environment.h"
#include "common/error.h"
#include "common/plugin_report.h"
#include "common/words.h"
#include "launcher/system/process_tree.h"

namespace rebatch {
namespace {

constexpr std::size_t kEvidenceBytes = 64 * kKiB;

Command mpirun_for(const Layout& layout, const std::optional<Allocation>& allocation) {
  Command command{{"mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--stdin", "none",
                   "-n", std::to_string(layout.world())},
                  // It would sleep a second between the signals that end its ranks.
                  {{"OMPI_MCA_odls_base_sigkill_timeout", "0"}}};
  // It refuses -x beside a list of the site's own.
  constexpr const char* kExports = "OMPI_MCA_mca_base_env_list";
  if (const char* exports = std::getenv(kExports)) {
    const std::string separator = env_text("OMPI_MCA_mca_base_env_list_delimiter").value_or(";");
    command.set[kExports] = kSecretVariable + (*exports == '\0' ? "" : separator + exports);
  } else {
    command.argv.insert(command.argv.end(), {"-x", kSecretVariable});
  }
  if (allocation) {
    allocation->clear_job_request(command);
    const std::int64_t per_node = layout.most_ranks_on_a_node();
    const std::string slots = fmt::format(":{}", per_node);
    command.argv.insert(command.argv.end(),
                        {"--host", fmt::format("{}{}", fmt::join(layout.nodes, slots + ","), slots),
                         "--map-by", fmt::format("ppr:{}:node", per_node)});
  }
  return command;
}

void tune_mpi(Command& command, const Layout& layout) {
  prefer_variable(command.set, "OMPI_MCA_mpi_yield_when_idle", "1");
  // Looking for fabrics takes most of MPI's start, and one node needs none.
  if (layout.nodes.size() == 1) {
    prefer_variable(command.set, "OMPI_MCA_pml", "ob1");
    prefer_variable(command.set, "OMPI_MCA_btl", "self,vader");
  }
}

// A step on uneven nodes has --gpu-bind=none, under which Slurm's CUDA_VISIBLE_DEVICES is not to be trusted:
// 22.05 leaves it unset, and under ConstrainDevices later releases leave GPUs out. The agents put it right.
void name_gpus_for_agents(Command& srun, const Layout& layout, const Allocation& allocation) {
  const GpuGrant& grant = allocation.gpus();
  if (std::find(srun.argv.begin(), srun.argv.end(), kUnboundTasks) == srun.argv.end()) return;
  const bool renumbered = allocation.constrains_devices();
  Json gpus;
  for (std::size_t node = 0; node < layout.nodes.size(); ++node) {
    std::vector<std::string> names = split(grant.on(layout.nodes[node]).indices, ',');
    names.resize(std::min(std::ssize(names), layout.ranks[node]));
    for (std::size_t place = 0; renumbered && place < names.size(); ++place)
      names[place] = std::to_string(place);
    gpus[layout.nodes[node]] = names;
  }
  srun.set[agent::kGpusByNodeVariable] = gpus.dump();
}

// `command` is what starts the agent, if anything does.
pid_t spawn_agent(Command command, const Invitation& invitation, const char* rank_option,
                  const std::string& rank, SpawnOptions options) {
  command.argv.insert(command.argv.end(), {own_program(), "agent", invitation.host,
                                           std::to_string(invitation.port), rank_option, rank});
  command.set[kSecretVariable] = invitation.secret;
  command.set[kLauncherVariable] = "1";
  const Fd nothing = open_file("/dev/null", O_RDONLY);
  options.input = nothing.get();
  options.own_session = true;
  return spawn(command, options);
}

}  // namespace

std::vector<pid_t> fork_agents(const Invitation& invitation, Slice ranks, int death_signal) {
  std::vector<pid_t> agents;
  for (std::int64_t rank = ranks.first; rank < ranks.first + ranks.count; ++rank)
    agents.push_back(
        spawn_agent({}, invitation, "--rank", std::to_string(rank), {.death_signal = death_signal}));
  return agents;
}

Step::Step(Hub& hub, const Layout& layout, const std::optional<Allocation>& allocation, bool needs_mpi)
    : hub_(hub), layout_(layout), places_(layout.world()) {
  adopt_orphans();
  Invitation invitation{hub.host(), hub.port(), hub.open(layout.world())};
  if (needs_mpi && !(allocation && allocation->has_pmix())) {
    start_through(mpirun_for(layout, allocation), invitation, "OMPI_COMM_WORLD_RANK", true);
  } else if (allocation) {
    Command srun = allocation->srun(layout.nodes, layout.ranks);
    name_gpus_for_agents(srun, layout, *allocation);
    srun.argv.emplace_back(needs_mpi ? "--mpi=pmix" : "--mpi=none");
    start_through(srun, invitation, "SLURM_PROCID", needs_mpi);
  } else {
    if (layout.followers) layout.followers->invite(invitation);
    invitation.host = "127.0.0.1";
    // An agent ends by itself when the connection closes, if only it is awake.
    processes_ = fork_agents(invitation, layout.ranks_of(0), SIGCONT);
  }
}

void Step::start_through(Command starter, const Invitation& invitation, const char* rank_variable,
                         bool needs_mpi) {
  if (needs_mpi) tune_mpi(starter, layout_);
  Pipe errors;
  processes_.push_back(spawn_agent(starter, invitation, "--rank-from", rank_variable,
                                   {.error = errors.write.get(), .death_signal = SIGTERM}));
  hub_.watch_output(std::move(errors.read));
}

void Step::check_followers() const {
  if (!layout_.followers || has_all_agents() || seconds_since(start_) < layout_.followers->patience) return;
  const auto empty = std::find_if(places_.begin(), places_.end(),
                                  [](const RankPlace& place) { return place.agent.host.empty(); });
  throw UserError("{} did not join within {} s; see its own output, or allow more time with --rdzv-conf",
                  layout_.node_of(empty - places_.begin()), layout_.followers->patience);
}

Step::~Step() {
  try {
    end();
  } catch (...) {
    // Agents also end by themselves once their connections close.
  }
}

bool Step::add_agent(agent::Hello hello) {
  places_[hello.rank].agent = std::move(hello);
  if (++joined_ < std::ssize(places_)) return false;
  std::map<std::string, RankPlace> hosts;
  // Followers may stand for several nodes on one machine.
  const auto node_of = [&](const RankPlace& place) {
    return layout_.followers ? layout_.node_of(place.agent.rank) : place.agent.host;
  };
  for (RankPlace& place : places_) {
    RankPlace& host = hosts.try_emplace(node_of(place), RankPlace{.node = std::ssize(hosts)}).first->second;
    place.node = host.node;
    place.local_rank = host.local_world++;
  }
  for (RankPlace& place : places_) place.local_world = hosts[node_of(place)].local_world;
  return true;
}

std::optional<int> Step::poll() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (std::erase(processes_, ended) > 0 && !status_) status_ = shell_status(status);
  }
  return status_;
}

void Step::take_output(const std::string& bytes) {
  if (!muted_) write_all(STDERR_FILENO, bytes);
  output_ += bytes;
  if (output_.size() > 2 * kEvidenceBytes) output_.erase(0, output_.size() - kEvidenceBytes);
}

std::vector<Signal> Step::end() {
  // srun and mpirun clean up after their ranks, so they get time to end by themselves, and then a warning.
  constexpr double kUntilWarning = 3;
  constexpr double kUntilKill = 6;
  hub_.close();
  std::vector<Signal> signals;
  bool warned = false;
  for (const auto start = std::chrono::steady_clock::now(); seconds_since(start) < kUntilKill;) {
    poll();
    const Event event = hub_.next(std::chrono::milliseconds(processes_.empty() ? 0 : 50));
    if (const auto* output = std::get_if<StepOutput>(&event)) take_output(output->bytes);
    if (const auto* signal = std::get_if<Signal>(&event)) signals.push_back(*signal);
    if (processes_.empty() && std::holds_alternative<Quiet>(event)) break;
    if (seconds_since(start) > kUntilWarning && !std::exchange(warned, true)) {
      for (const pid_t process : processes_) kill(process, SIGTERM);
    }
  }
  end_descendants();
  processes_.clear();
  return signals;
}

}  // namespace rebatch
