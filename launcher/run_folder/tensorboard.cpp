#include "launcher/run_folder/tensorboard.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

namespace rebatch {
namespace {

// Readers take the files in the order of their names.
constexpr std::string_view kBoardPrefix = "events.out.tfevents.rebatch-";

fs::path launch_board(const fs::path& folder, std::int64_t launch) {
  return folder / fmt::format("{}{:06}.live", kBoardPrefix, launch);
}

// Of that launch and all before it.
fs::path earlier_board(const fs::path& folder, std::int64_t launch) {
  return folder / fmt::format("{}{:06}.earlier", kBoardPrefix, launch);
}

template <typename Condition>
void remove_boards(const fs::path& folder, const Condition& is_outdated) {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path& path = entry.path();
    if (path.filename().string().starts_with(kBoardPrefix) && is_outdated(path)) fs::remove(path, ignored);
  }
}

event::Number divided(event::Number value, event::Number by) {
  return value && by > 0 ? event::Number(*value / *by) : std::nullopt;
}

}  // namespace

std::string ScalarEncoder::records_for(const event::Record& record) {
  const double time = record.time.value_or(0);
  if (const auto* step = record.as<event::Step>()) {
    return at_step(time, step->step,
                   {{"loss/train", step->loss},
                    {"grad_norm", step->grad_norm},
                    {"micro_batch", step->micro_batch},
                    {"recomputed_share", divided(step->recomputed, step->passes)},
                    {"examples_per_second", divided(step->examples, step->seconds)},
                    {"memory_gib/rank_0", divided(step->memory, kGiB)},
                    {"memory_gib/rank_0_limit", divided(step->memory_limit, kGiB)}});
  }
  if (record.as<event::Attempt>() != nullptr) written_.reset();
  if (const auto* ready = record.as<event::Ready>()) {
    written_ = ready->at_step;
    return tfevents::restart(time, ready->at_step + 1);
  }
  if (const auto* usage = record.as<event::Usage>()) {
    host_memory_ = {usage->host_memory.value_or(0), usage->host_limit.value_or(0)};
    if (!usage->at_step) return "";
    return at_step(time, *usage->at_step,
                   {{"loss/train", usage->loss},
                    {"memory_gib/rank_0", divided(usage->gpu_memory, kGiB)},
                    {"memory_gib/rank_0_limit", divided(usage->gpu_limit, kGiB)}});
  }
  if (const auto* valid = record.as<event::Validation>(); valid != nullptr && valid->valid_loss)
    return tfevents::scalars(time, valid->at_step, {{"loss/validation", *valid->valid_loss}});
  return "";
}

std::string ScalarEncoder::at_step(double time, std::int64_t step, Figures figures) {
  const bool goes_back = !written_ || step < *written_;
  if (!goes_back && step < *written_ + (step == final_step_ ? 1 : spacing_)) return "";
  written_ = step;

  std::vector<tfevents::Scalar> values;
  for (const auto& [tag, value] : figures) {
    if (value) values.push_back({tag, *value});
  }
  const auto [held, limit] = host_memory_;
  if (held > 0) values.push_back({"memory_gib/node", static_cast<double>(held) / kGiB});
  if (limit > 0) values.push_back({"memory_gib/node_limit", static_cast<double>(limit) / kGiB});
  return (goes_back ? tfevents::restart(time, step) : "") + tfevents::scalars(time, step, values);
}

void TensorBoardLog::take(const event::Record& record, const History& history) {
  const double time = record.time.value_or(0);
  if (record.as<event::Launch>() != nullptr) {
    catch_up_tensorboard(folder_, history);
    // Those of a run whose events were removed.
    remove_boards(folder_, [&](auto& path) { return path >= earlier_board(folder_, history.launches + 1); });
    open_for(history.launches + 1, time);
  } else if (!file_) {
    open_for(history.launches, time);
  }
  write(encoder_.records_for(record));
}

void TensorBoardLog::open_for(std::int64_t launch, double time) {
  file_.reset(open(launch_board(folder_, launch).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (lseek(file_.get(), 0, SEEK_END) == 0) write(tfevents::header(time));
}

void TensorBoardLog::write(const std::string& records) {
  if (records.empty()) return;
  const ssize_t written = TEMP_FAILURE_RETRY(::write(file_.get(), records.data(), records.size()));
  // On a full disk, part of a record would hide all that come after it.
  if (written > 0 && written < std::ssize(records))
    std::ignore = ftruncate(file_.get(), lseek(file_.get(), 0, SEEK_END) - written);
}

void catch_up_tensorboard(const fs::path& folder, const History& history) try {
  // TensorBoard shows a thousand of them.
  constexpr std::int64_t kMostSteps = 20'000;
  const fs::path target = earlier_board(folder, history.launches);
  const std::int64_t steps = std::max(history.highest_step, history.progress.step);
  if (steps == 0 || fs::exists(launch_board(folder, history.launches))) return;
  if (fs::exists(target) && fs::last_write_time(target) > fs::last_write_time(events_file(folder))) return;

  const std::int64_t spacing = (steps - 1) / kMostSteps + 1;
  ScalarEncoder encoder(spacing, history.progress.step);
  AtomicFile file(target);
  std::string records = tfevents::header(history.attempts.front().started);
  EventReader(folder, spacing).read([&](const event::Record& record) {
    records += encoder.records_for(record);
    if (std::ssize(records) > kMiB) file.write(std::exchange(records, {}));
  });
  file.write(records);
  file.commit(Sync::kNo);
  remove_boards(folder, [&](auto& path) { return path < target; });
} catch (const std::system_error&) {
  // The folder is full, or someone else's.
}

}  // namespace rebatch
