#include "launcher/report/page.h"

#include <fmt/ranges.h>

#include "common/error.h"
#include "launcher/report/charts.h"
#include "launcher/report/samples.h"
#include "launcher/report/status_text.h"
#include "launcher/run_folder/tensorboard.h"
#include "launcher/system/text.h"

namespace rebatch {
namespace {

constexpr std::string_view kStyle =
#include "report/page.css.inc"
    ;

// Every text from outside goes through html_text(). The policy is a second fence.
constexpr std::string_view kPage = R"(<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src data:">
<link rel="icon" href="data:,">
<title>{name} · rebatch</title>
<style>{style}</style></head>
<body><main>
<header><h1>{name}</h1><span class="state" data-state="{state}">{state}</span><p>{setting}</p></header>
{reason}<dl class="tiles">{tiles}</dl>
{sections}<footer>Written by rebatch {version}</footer>
</main></body></html>
)";

std::string section(const char* id, const char* title, const std::string& body) {
  return body.empty() ? "" : fmt::format("<section id=\"{}\"><h2>{}</h2>\n{}</section>\n", id, title, body);
}

std::string aside(const std::string& text) {
  return fmt::format("<p class=\"aside\">{}</p>\n", html_text(text));
}

// A restart often takes less than a second.
std::string short_duration(double seconds) {
  return seconds < 9.95 ? fmt::format("{:.1f} s", seconds) : format_duration(seconds);
}

std::string counted(std::int64_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_setting(const RunStatus& status, const Timeline& timeline) {
  std::vector<std::string> parts;
  if (status.history.world_size() > 0) parts.push_back(counted(status.history.world_size(), "rank"));
  if (!timeline.setup.empty()) parts.push_back(timeline.setup);
  if (!status.slurm_job.empty()) parts.push_back("Slurm job " + status.slurm_job);
  return fmt::format("{}", fmt::join(parts, " · "));
}

std::string tiles(const RunStatus& status, const Timeline& timeline) {
  std::string html;
  const auto add = [&](const char* id, const char* name, const std::string& value,
                       const std::string& detail) {
    html += fmt::format("<div id=\"{}\"><dt>{}</dt><dd>{}<small>{}</small></dd></div>\n", id, name, value,
                        detail);
  };
  const History& history = status.history;
  const Progress& progress = history.progress;
  if (history.attempts.empty()) return html;
  if (progress.step > 0 || progress.last_step > 0) {
    const auto left = status.seconds_left();
    add("step", "Step", std::to_string(progress.step),
        (progress.last_step > 0 ? fmt::format("of {}", progress.last_step) : "as last printed") +
            (left ? fmt::format(", {} left", format_duration(*left)) : ""));
  }
  if (progress.loss) {
    const auto& best = history.best_valid_loss;
    add("last-loss", "Loss", fmt::format("{:.4g}", *progress.loss),
        best ? fmt::format("best validation {:.4g}", *best) : "at the last step");
  }
  if (status.is_sized()) {
    const std::int64_t first = timeline.first_sizes.micro;
    add("size", "Micro-batch",
        fmt::format("{}{}", first == history.sizes.micro ? "" : fmt::format("{} → ", first),
                    history.sizes.micro),
        fmt::format("global batch {}", history.global_batch));
  }
  add("running-time", "Running time", short_duration(timeline.now),
      timeline.relaunches.empty()
          ? counted(std::ssize(history.attempts), "attempt")
          : fmt::format("and {} between jobs", format_duration(timeline.seconds_between_launches)));
  const FaultLog& faults = timeline.faults;
  add("time-lost", "Lost to faults", short_duration(faults.seconds_lost()),
      faults.count() == 0 ? "there were none"
      : faults.counts_redone_work()
          ? fmt::format("{:.1f}%, in {}", 100 * faults.seconds_lost() / std::max(timeline.now, 1e-9),
                        counted(faults.count(), "fault"))
          : fmt::format("{}, plus redone work", counted(faults.count(), "fault")));
  return html;
}

std::string fault_list(const FaultLog& log) {
  if (log.count() == 0) return "";
  std::string items;
  for (const Fault& fault : log.faults()) {
    items +=
        fmt::format(R"(<li id="fault-{0}" class="{1}"><span class="number">{0}</span><div><b>{2}</b>)"
                    R"(<span class="aside">at {3}{4} · attempt {5} · cost {6}</span><p>{7}</p>{8}</div></li>)"
                    "\n",
                    fault.number, fault_class(fault), html_text(fault.cause), short_duration(fault.time),
                    fault.step > 0 ? fmt::format(", after step {}", fault.step) : "", fault.attempt,
                    short_duration(fault.seconds_lost()), html_text(fault.text),
                    fault.output.empty()
                        ? ""
                        : fmt::format("<details><summary>Its last output</summary><pre>{}</pre></details>",
                                      html_text(fault.output)));
  }
  const std::int64_t earlier = log.faults().front().number - 1;
  return (earlier > 0 ? aside(fmt::format("{} earlier ones are in events.jsonl.", earlier)) : "") + "<ol>" +
         items + "</ol>";
}

std::string advice_text(const Advice& advice) {
  std::string html;
  const auto add = [&](const std::string& option, const std::string& key) {
    html += fmt::format("<li><code>{}</code><span class=\"aside\">{}</span></li>", option, key);
  };
  if (const auto size = advice.host_memory) add("--mem=" + slurm_size(*size), "resources.host_memory");
  if (const auto size = advice.gpu_memory)
    add("--rebatch-gpu-mem=" + slurm_size(*size), "resources.gpu_memory");
  if (advice.micro_batch) add(fmt::format("--micro-batch={}", *advice.micro_batch), "batch.micro");
  if (advice.eval_batch) add(fmt::format("--eval-batch={}", *advice.eval_batch), "batch.eval");
  if (advice.workers) add(fmt::format("--workers={}", *advice.workers), "script.workers");
  if (advice.reasons.empty()) return "";
  return fmt::format("<ul>{}</ul><p>{}</p>", html, fmt::join(advice.reasons, " "));
}

std::string attempt_table(const RunStatus& status) {
  constexpr std::ptrdiff_t kMostRows = 300;
  Rows rows = attempt_rows(status);
  if (rows.size() == 1) return "";
  rows.erase(rows.begin() + 1, rows.end() - std::min(std::ssize(rows) - 1, kMostRows));
  std::string html;
  for (auto& row : rows) {
    for (std::string& cell : row) cell = html_text(cell);
    const char* tag = html.empty() ? "<th>" : "<td>";
    html += fmt::format("<tr>{}{}\n", tag, fmt::join(row, tag));
  }
  return "<table>" + html + "</table>";
}

std::string note_list(const Timeline& timeline) {
  std::string html;
  for (const auto& [time, text] : timeline.notes)
    html += fmt::format("<tr><td class=\"aside\">{}<td>{}\n", short_duration(time), html_text(text));
  return html.empty() ? "" : "<table>" + html + "</table>";
}

std::string render_page(const RunStatus& status, const Timeline& timeline) {
  const Advice advice = advise(timeline.need, timeline.first_sizes, status.history.sizes, status.is_sized());
  const std::string sections = section("charts", "The run", draw_charts(timeline, status)) +
                               section("next-time", "Next time, ask for", advice_text(advice)) +
                               section("faults", "Faults", fault_list(timeline.faults)) +
                               section("samples", "Samples", embed_samples(status.folder)) +
                               section("attempts", "Attempts", attempt_table(status)) +
                               section("notes", "Notes", note_list(timeline));
  const bool has_reason = !status.reason.empty() && status.state != "finished";
  return fmt::format(
      kPage, fmt::arg("name", html_text(fs::canonical(status.folder).filename().string())),
      fmt::arg("style", kStyle), fmt::arg("state", html_text(status.state)),
      fmt::arg("setting", html_text(describe_setting(status, timeline))),
      fmt::arg("reason",
               has_reason ? fmt::format("<p id=\"reason\">{}</p>\n", html_text(status.reason)) : ""),
      fmt::arg("tiles", tiles(status, timeline)), fmt::arg("sections", sections),
      fmt::arg("version", REBATCH_VERSION));
}

}  // namespace

void write_report(const fs::path& folder, const fs::path& target) {
  Timeline timeline;
  SlurmQueue queue;
  const RunStatus status =
      StatusReader(folder, [&](const event::Record& record) { timeline.take(record); }).read(queue);
  try {
    replace_file(target, render_page(status, timeline), Sync::kNo);
  } catch (const std::system_error& error) {
    throw UserError("{}; --output names another place", error.what());
  }
  catch_up_tensorboard(folder, status.history);
}

}  // namespace rebatch
