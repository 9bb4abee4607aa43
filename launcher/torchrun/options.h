#pragma once

#include <map>
#include <set>

#include "common/words.h"
#include "launcher/workload/script_options.h"

namespace rebatch::torchrun {

// Which of a worker's streams --redirects or --tee picks.
class StreamChoice {
 public:
  // "3", or "0:1,1:2" by local rank. Bit 1 is standard output, and bit 2 standard error.
  static std::optional<StreamChoice> parse(const std::string& text);

  // `stream` is 0 for standard output.
  bool has(std::int64_t local_rank, std::size_t stream) const;

 private:
  std::int64_t for_all_ = 0;
  std::map<std::int64_t, std::int64_t> by_rank_;
};

struct Logs {
  std::string folder;  // empty for a temporary one
  StreamChoice redirects;
  StreamChoice tee;
  std::set<std::int64_t> shown_ranks;               // empty for all
  std::array<std::vector<std::string>, 2> matches;  // by stream
};

// How the calls on several nodes find each other.
struct Meeting {
  std::string name;  // equal for the calls of one job
  std::int64_t node = 0;
  double patience = 0;  // seconds
};

// torchrun's command line, with its variables and defaults applied.
struct Options {
  std::int64_t nodes = 1;
  std::int64_t ranks_per_node = 1;
  Meeting meeting;
  std::optional<std::string> address;  // of the first node
  std::optional<std::int64_t> port;    // for the first attempt
  std::string run_id;
  std::string role;
  std::string signal_names;
  std::set<int> signals;
  bool virtual_local_rank = false;
  bool keeps_run = false;  // job.dir was given
  Logs logs;

  Job job;
  ScriptOptions script;
};

// A list in which two commas stand for one that is meant.
std::vector<std::string> parse_filters(const std::string& text);

struct Endpoint {
  std::string host;
  std::optional<std::int64_t> port;
};

// "host", "host:port" or "[::1]:port".
std::optional<Endpoint> parse_endpoint(const std::string& text);

// As Python's string.Template does: $name and ${name} are replaced, $$ becomes $, and all else stays.
std::string substitute(const std::string& text, const std::map<std::string, std::string>& values);

}  // namespace rebatch::torchrun
