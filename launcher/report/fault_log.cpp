#include "launcher/report/fault_log.h"

#include <algorithm>
#include <numeric>

namespace rebatch {

void FaultLog::take(const event::Record& record, double now) {
  if (goal_) faults_.back().lost_until = now;
  if (record.as<event::Attempt>() != nullptr) {
    begin_attempt(now);
  } else if (const auto* ready = record.as<event::Ready>()) {
    reach(0, ready->at_step, now);
  } else if (const auto* usage = record.as<event::Usage>()) {
    const Place printed{usage->epoch.value_or(0), usage->at_step.value_or(-1)};
    const bool is_new = printed != place_ || place_reached_ < attempt_began_;
    if (usage->at_step && is_new) reach(printed.first, printed.second, now);
  } else if (const auto* resize = record.as<event::Resize>(); resize != nullptr && resize->cause) {
    const bool was_behind = goal_.has_value();
    add(*resize->cause, resize->text, "", now);
    if (!was_behind) goal_.reset();
  } else if (const auto* death = record.as<event::Death>()) {
    attempt_lives_ = false;
    add(death->cause, death->text, death->output, now);
  } else if (record.as<event::Launch>() != nullptr && std::exchange(attempt_lives_, false)) {
    add("killed", "the launcher itself was killed, or its node went down", "", now);
  } else if (const auto* end = record.as<event::End>()) {
    attempt_lives_ = false;
    if (end->state == "finished") goal_.reset();
  }
}

void FaultLog::begin_attempt(double now) {
  ++attempt_;
  attempt_lives_ = true;
  attempt_began_ = now;
  if (!place_) goal_.reset();
}

void FaultLog::reach(std::int64_t epoch, std::int64_t step, double now) {
  // This program does tell its steps, so the attempts that told none had done nothing.
  for (std::size_t index = 0; !place_ && index < faults_.size(); ++index) {
    faults_[index].lost_from = std::max(beginnings_[index], index > 0 ? faults_[index - 1].lost_until : 0);
  }
  place_ = {epoch, step};
  place_reached_ = now;
  if (!goal_) return;
  faults_.back().lost_until = now;
  if (place_ >= goal_) goal_.reset();
}

void FaultLog::add(std::string_view cause, std::string_view text, std::string_view output, double now) {
  constexpr std::size_t kKept = 300;
  constexpr std::size_t kLongestText = 8192;
  const double from =
      std::max(place_ ? place_reached_ : now, faults_.empty() ? 0 : faults_.back().lost_until);
  faults_.push_back({count() + 1, now, attempt_, place_ ? place_->second : 0,
                     std::string(cause.substr(0, kLongestText)), std::string(text.substr(0, kLongestText)),
                     std::string(output.substr(0, kLongestText)), from, now});
  beginnings_.push_back(attempt_began_);
  goal_ = std::max(goal_.value_or(Place()), place_.value_or(Place()));
  if (faults_.size() <= kKept) return;
  lost_to_forgotten_ += faults_.front().seconds_lost();
  faults_.pop_front();
  beginnings_.pop_front();
}

double FaultLog::seconds_lost() const {
  return std::accumulate(faults_.begin(), faults_.end(), lost_to_forgotten_,
                         [](double sum, const Fault& fault) { return sum + fault.seconds_lost(); });
}

}  // namespace rebatch
