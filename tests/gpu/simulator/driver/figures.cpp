// Counts what a step asks of the GPU, and appends it as a line of JSON to the file FAKE_FIGURES.
#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <map>
#include <mutex>
#include <set>

#include "tests/gpu/simulator/driver/driver.h"

namespace rebatch::simulator {
namespace {

constexpr double kPageableBytesASecond = 10e9, kPinnedBytesASecond = 45e9;

thread_local Work thread_work;
thread_local bool launches_kernels = false;

// Since the last step's end.
std::atomic<std::int64_t> step_launches, step_copies, step_waits, step_uploaded, step_pageable;
std::atomic<bool> has_unawaited_work;

struct Figures {
  std::mutex mutex;
  std::int64_t step = 0, reserved = 0, peak_reserved = 0;
  std::map<std::array<std::string_view, 3>, std::int64_t> math;  // calls, by kind, type and unit
  std::vector<std::string> compiled;
  std::set<clockid_t> host_clocks;
  double host_seconds = 0, process_seconds = 0;  // at the last step's end
};

double seconds_on(clockid_t clock) {
  timespec time{};
  clock_gettime(clock, &time);
  return time.tv_sec + time.tv_nsec * 1e-9;
}

void count_this_thread_as_host() {
  clockid_t clock{};
  pthread_getcpuclockid(pthread_self(), &clock);
  auto& figures = lasting<Figures>();
  const std::lock_guard lock(figures.mutex);
  figures.host_clocks.insert(clock);
}

void add_launches(std::int64_t launches) {
  if (!std::exchange(launches_kernels, true) && on_autograds_thread()) count_this_thread_as_host();
  step_launches += launches;
  thread_work.launches += launches;
  has_unawaited_work = true;
}

nlohmann::ordered_json take_figures() {
  auto& figures = lasting<Figures>();
  const std::lock_guard lock(figures.mutex);
  double host = 0;
  for (const clockid_t clock : figures.host_clocks) host += seconds_on(clock);
  const double process = seconds_on(CLOCK_PROCESS_CPUTIME_ID);
  const double host_part = host - std::exchange(figures.host_seconds, host);

  nlohmann::ordered_json line;
  line["pid"] = getpid();
  line["rank"] = number_setting("RANK");
  line["step"] = ++figures.step;
  line["launches"] = step_launches.exchange(0);
  line["copies"] = step_copies.exchange(0);
  line["waits"] = step_waits.exchange(0);
  line["host_seconds"] = host_part;
  line["other_threads_seconds"] = process - std::exchange(figures.process_seconds, process) - host_part;
  line["upload_bytes"] = step_uploaded.exchange(0);
  line["pageable_upload_bytes"] = step_pageable.exchange(0);
  line["peak_reserved_bytes"] = std::exchange(figures.peak_reserved, figures.reserved);
  line["compiled"] = std::exchange(figures.compiled, {});
  line["gpus"] = line["math"] = nlohmann::ordered_json::array();
  for (int gpu = 0; gpu < std::ssize(visible_gpus()); ++gpu) {
    if (has_context(gpu)) line["gpus"].push_back(visible_gpus()[gpu].uuid);
  }
  for (const auto& [key, calls] : std::exchange(figures.math, {})) {
    line["math"].push_back({{"kind", key[0]}, {"type", key[1]}, {"unit", key[2]}, {"calls", calls}});
  }
  return line;
}

nlohmann::ordered_json table_of(const ModelledStep& step) {
  auto table = nlohmann::ordered_json::array();
  for (const ModelledOperator& row : step.operators) {
    table.push_back({{"name", row.name},
                     {"calls", row.calls},
                     {"launches", row.launches},
                     {"waits", row.waits},
                     {"bytes", row.bytes},
                     {"flops", row.flops},
                     {"seconds", row.seconds}});
  }
  return table;
}

// In one write, since all ranks share the file.
void append_line(const std::string& path, const std::string& line) {
  const int file = open(path.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
  if (write(file, line.data(), line.size()) != std::ssize(line)) std::perror(path.c_str());
  close(file);
}

}  // namespace

Work& this_threads_work() { return thread_work; }
Hooks& hooks() { return lasting<Hooks>(); }

bool on_autograds_thread() {
  std::array<char, 16> name{};
  pthread_getname_np(pthread_self(), name.data(), name.size());
  return std::string_view(name.data()).starts_with("pt_autograd");
}

// Of an H100: 70% of the plain units' 67 TFLOP/s, and half of the tensor cores' peak.
double flops_a_second(Unit unit) { return std::array{47e12, 200e12, 399e12}[static_cast<int>(unit)]; }
const char* name_of(Unit unit) { return std::array{"fma", "tf32", "16bit"}[static_cast<int>(unit)]; }

void count_launches(std::int64_t launches, double flops, double seconds, const char* note) {
  static std::atomic<bool> warned;
  if (computes_values() && !thread_work.gets_values && !warned.exchange(true)) {
    std::fputs("simulated GPU: a kernel was launched outside ATen's operators, and computes nothing\n",
               stderr);
  }
  add_launches(launches);
  thread_work.flops += flops;
  thread_work.seconds += seconds;
  if (note != nullptr) thread_work.note = note;
}

void count_product(double flops, Unit unit) {
  count_launches(1, flops, flops / flops_a_second(unit), name_of(unit));
}
void count_collective() { add_launches(1); }

void count_math(const char* kind, const char* type, Unit unit) {
  auto& figures = lasting<Figures>();
  const std::lock_guard lock(figures.mutex);
  ++figures.math[{kind, type, name_of(unit)}];
}

void count_copy() {
  ++step_copies;
  ++thread_work.copies;
  if (launches_kernels) has_unawaited_work = true;
}

void count_upload(std::size_t size, bool pinned) {
  step_uploaded += size;
  if (!pinned) step_pageable += size;
  thread_work.seconds += size / (pinned ? kPinnedBytesASecond : kPageableBytesASecond);
}

// A thread that only copies, as for a checkpoint, holds up no step; and a second wait in a row returns at
// once.
void count_wait() {
  if (!launches_kernels || !has_unawaited_work.exchange(false)) return;
  ++step_waits;
  ++thread_work.waits;
  if (hooks().waited != nullptr) hooks().waited();
}

void count_reserved(std::int64_t change) {
  auto& figures = lasting<Figures>();
  const std::lock_guard lock(figures.mutex);
  figures.reserved += change;
  figures.peak_reserved = std::max(figures.peak_reserved, figures.reserved);
}

void count_compiled(const char* kernel) {
  auto& figures = lasting<Figures>();
  const std::lock_guard lock(figures.mutex);
  figures.compiled.emplace_back(kernel);
}

void end_step() {
  count_this_thread_as_host();
  nlohmann::ordered_json line = take_figures();
  if (number_setting("FAKE_VERBOSE") != 0) std::fprintf(stderr, "[step] %s\n", line.dump().c_str());
  if (hooks().end_step != nullptr) {
    const ModelledStep modelled = hooks().end_step();
    line["modelled_seconds"] = modelled.seconds;
    line["modelled_gpu_seconds"] = modelled.gpu_seconds;
    line["operators"] = table_of(modelled);
  }
  if (const std::string path = text_setting("FAKE_FIGURES"); !path.empty())
    append_line(path, line.dump() + '\n');
}

}  // namespace rebatch::simulator
