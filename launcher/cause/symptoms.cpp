#include "launcher/cause/symptoms.h"

#include <fmt/ranges.h>
#include <re2/re2.h>

#include <cmath>

namespace rebatch {
namespace {

// Less of a GPU than this explains nothing.
bool is_much_of(Bytes part, Bytes capacity) { return part >= capacity / 20; }

std::string describe_growth(const std::string& what, const Growth& growth) {
  const std::string per_second = format_size(std::llround(growth.per_second)) + " a second";
  return fmt::format(
      "{} rose steadily from {} to {}, by {}: that is a leak", what, format_size(growth.from),
      format_size(growth.to),
      growth.per_step ? fmt::format("{} a step ({})", format_size(std::llround(*growth.per_step)), per_second)
                      : per_second);
}

// A request that is larger than all the growth would hardly have fitted without it.
bool explains(const std::optional<Growth>& growth, const Death& death) {
  return growth && growth->to - growth->from > death.finding.requested_bytes.value_or(0);
}

// The kernel kills the largest process, which need not be the one that leaks.
std::string host_leak(const Death& death, const AttemptEvidence& evidence) {
  std::string fastest;
  double rate = 0;
  for (std::size_t rank = 0; rank < evidence.ranks.size(); ++rank) {
    const auto growth = evidence.ranks[rank].trace.steady_growth();
    if (!explains(growth, death) || growth->per_second <= rate) continue;
    rate = growth->per_second;
    fastest = describe_growth(fmt::format("the memory of rank {}", rank), *growth);
  }
  return fastest;
}

std::string loader_evidence(const RankEvidence& fullest, std::string_view output) {
  // Idle forks already count for their share of the parent's pages, so little proves nothing.
  const Bytes beside = fullest.peak_memory - fullest.largest_at_peak;
  if (beside > 0 && beside >= fullest.peak_memory / 2) {
    return fmt::format("data-loader workers or other child processes held at least {} of a rank's {}",
                       format_size(beside), format_size(fullest.peak_memory));
  }
  return output.find("DataLoader worker") != std::string_view::npos ? "a data-loader worker died of it" : "";
}

std::string stranger_evidence(const Death& death, const AttemptEvidence& evidence) {
  static const RE2 kGpu(R"(\bGPU (\d{1,4})\b)");
  std::int64_t gpu = evidence.ranks[death.rank.value_or(0)].local_rank;
  RE2::PartialMatch(death.finding.line, kGpu, &gpu);
  std::vector<std::string> holders;
  for (const agent::GpuUser& other : evidence.gpu_users) {
    if (other.gpu != gpu || !is_much_of(other.held, other.capacity)) continue;
    holders.push_back(fmt::format("process {}{} holds {} of GPU {}'s {}", other.pid,
                                  other.user.empty() ? "" : " of user " + other.user, format_size(other.held),
                                  gpu, format_size(other.capacity)));
  }
  const DeviceMemory& memory = death.finding.memory;
  if (holders.empty() && memory.used_by_others && is_much_of(*memory.used_by_others, *memory.capacity)) {
    holders.push_back(
        fmt::format("other processes held {} of that GPU", format_size(*memory.used_by_others)));
  }
  return holders.empty() ? "" : fmt::format("{}: check CUDA_VISIBLE_DEVICES", fmt::join(holders, ", and "));
}

std::string fragmentation_evidence(const Finding& finding, std::string_view output) {
  const auto unused = reserved_but_unused(output);
  if (!unused || !finding.requested_bytes || *unused < *finding.requested_bytes ||
      !is_much_of(*unused, finding.memory.capacity.value_or(0))) {
    return "";
  }
  return fmt::format("PyTorch held {} unused and could not place {} in it: that is fragmentation",
                     format_size(*unused), format_size(*finding.requested_bytes));
}

}  // namespace

std::string_view output_of(const Death& death, const AttemptEvidence& evidence) {
  const auto& exit = evidence.ranks[death.rank.value_or(0)].exit;
  return exit ? exit->output : std::string_view();
}

LoadFailure find_load_failure(const Death& death, const AttemptEvidence& evidence) {
  static const RE2 kOfFileSystem(
      "Stale file handle|Input/output error|Permission denied|Too many open files|Transport endpoint|"
      "transport endpoint|[Tt]imed out|temporarily unavailable|Interrupted system "
      "call|Connection(Reset)?Error",
      RE2::Latin1);
  static const RE2 kOfDamage(
      "(?i)EOFError|BadZipFile|JSONDecodeError|PytorchStreamReader failed|SafetensorError|invalid load key|"
      "truncated|corrupt|unexpected (EOF|end of)|Ran out of input",
      RE2::Latin1);
  const std::string_view output = output_of(death, evidence);
  const std::string_view lead = output_of({}, evidence);
  const bool trained = first_position(lead).step != last_position(lead).step;
  if (death.cause != Cause::kProgramError || trained || activity_in_traceback(output) != Activity::kLoading)
    return LoadFailure::kNone;
  const std::string_view traceback = last_traceback(output);
  if (RE2::PartialMatch(traceback, kOfFileSystem)) return LoadFailure::kOfTheFileSystem;
  return RE2::PartialMatch(traceback, kOfDamage) ? LoadFailure::kDamagedFile : LoadFailure::kOther;
}

Symptoms find_symptoms(const Death& death, const AttemptEvidence& evidence) {
  const std::string_view output = output_of(death, evidence);
  Symptoms symptoms;
  // A traceback in the output of a killed process is of some error that it survived.
  if (!death.finding.line.empty()) symptoms.activity = activity_in_traceback(output);
  symptoms.activity_is_proven = symptoms.activity != Activity::kUnknown;
  if (!symptoms.activity_is_proven) symptoms.activity = activity_in_last_line(output);
  // Often rank 0 alone prints.
  if (symptoms.activity == Activity::kUnknown)
    symptoms.activity = activity_in_last_line(output_of({}, evidence));

  const RankEvidence& fullest =
      *std::max_element(evidence.ranks.begin(), evidence.ranks.end(),
                        [](auto& a, auto& b) { return a.peak_memory < b.peak_memory; });
  if (death.cause == Cause::kHostOom) {
    symptoms.leak = host_leak(death, evidence);
    symptoms.loaders = loader_evidence(fullest, output);
  } else if (death.cause == Cause::kDeviceOom) {
    if (const auto growth = evidence.gpu_trace.steady_growth(); explains(growth, death)) {
      symptoms.leak = describe_growth("the GPU memory of rank 0", *growth);
    }
    symptoms.strangers = stranger_evidence(death, evidence);
    symptoms.fragmentation = fragmentation_evidence(death.finding, output);
  }
  return symptoms;
}

}  // namespace rebatch
