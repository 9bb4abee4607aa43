#pragma once

#include <algorithm>
#include <stdexcept>

#include "common/plugin_report.h"
#include "spank_plugin/submission.h"
#include "spank_plugin/text.h"
#include "tests/spank_plugin/fixtures.h"

// What holds for any input to the plugin's parsers. The seeded test and the fuzzer share it.
namespace rebatch::plugin {

inline void require(bool holds, const char* law) {
  if (!holds) throw std::logic_error(law);
}

inline void check_request_laws(const std::string& text) {
  for (const Options& options : {Options{text, {}}, Options{{}, text}}) {
    try {
      const Request request = Request::parse(options);
      require(request.gpus > 0 || request.share->of(80 * kGiB) >= kMiB, "a request is for something");
      require(!request.share || request.share->bytes > 0 || request.share->of(kGiB) <= kGiB,
              "100% is the most");
    } catch (const UserError& error) {
      const std::string_view said = error.what();
      require(said.size() < 200 && said.find_first_of("\n\r\x1b") == said.npos, "an error is one short line");
    }
  }
}

inline void check_record_laws(const std::string& text) {
  if (const auto reservation = parse_reservation(text)) {
    require(parse_reservation(format_reservation(*reservation)) == reservation, "an entry reads back");
    for (const auto& [uuid, bytes] : sum_by_gpu({*reservation}))
      require(bytes > 0, "an entry reserves something");
  }
  if (const auto report = parse_plugin_report(text)) {
    require(parse_plugin_report(format_plugin_report(*report)) == report, "a report reads back");
  }
  const std::string line = format_plugin_report({.text = text});
  require(line.find('\n') == line.npos && parse_plugin_report(line), "any text makes a report of one line");
}

inline void check_environment_laws(const Environment& environment) {
  const Grant grant = Grant::read(environment, false);
  require(grant.devices.size() <= split(value_of(environment, "SLURM_STEP_GPUS")).size(),
          "a grant does not grow");

  const Environment once = exported(environment);
  require(once.at("REBATCH_GPUS") == "GPU-a" && once.at("CUDA_VISIBLE_DEVICES") == "GPU-a",
          "the ledger decides");
  require(parse_decimal(once.at("TF_PER_DEVICE_MEMORY_LIMIT_MB")).value_or(1e9) <= 4096,
          "a cap is never raised");
  for (const char* risky : {"XLA_CLIENT_MEM_FRACTION", "PYTORCH_CUDA_ALLOC_CONF"}) {
    require(environment.contains(risky) || !once.contains(risky),
            "a name that can be fatal is the user's to set");
  }
  const auto names_fraction = [](const Environment& variables) {
    return value_of(variables, "PYTORCH_CUDA_ALLOC_CONF").find("per_process") != std::string::npos;
  };
  require(names_fraction(environment) || !names_fraction(once), "old PyTorch never sees the new key");
}

// The text is tried whole, as words of plugstack.conf, and as lines of NAME=VALUE.
inline void check_parser_laws(const std::string& text) {
  check_request_laws(text);
  check_record_laws(text);
  require(!calls_launcher(text) || text.find('r') != text.npos, "a script calls only what it names");

  Environment lines;
  for (const auto& line : split(text, '\n'))
    lines[line.substr(0, line.find('='))] = line.substr(line.find('=') + 1);
  check_environment_laws(lines);

  try {
    const Settings settings = Settings::parse(split(text.substr(0, text.find('\n')), ' '));
    require(settings.state.is_absolute() && settings.headroom >= 0, "settings are usable");
    const Request request{1, Share{.bytes = kGiB}};
    require(plan_submission(request, {lines.begin(), lines.end()}, settings).added.size() <= 1,
            "one option does");
  } catch (const UserError& error) {
    require(*error.what() != '\0', "a refusal says why");
  }
}

}  // namespace rebatch::plugin
