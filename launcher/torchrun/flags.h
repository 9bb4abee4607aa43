#pragma once

#include "launcher/torchrun/options.h"

namespace rebatch::torchrun {

// torchrun's flags as they were given, with its defaults.
struct Flags {
  std::string nnodes = "1";
  std::string nproc_per_node = "1";
  std::string rdzv_backend = "static";
  std::string rdzv_endpoint;
  std::string rdzv_id = "none";
  std::string rdzv_conf;
  bool standalone = false;
  std::int64_t node_rank = -1;
  std::string master_addr = "127.0.0.1";
  std::int64_t master_port = 0;
  std::string local_addr;

  std::int64_t max_restarts = -1;
  bool module = false;
  bool no_python = false;
  bool run_path = false;
  std::vector<std::string> script;  // and its arguments

  std::string redirects = "0";
  std::string tee = "0";
  std::string local_ranks_filter;
  std::array<std::string, 2> duplicate_filters;

  std::string event_log_handler = "null";
  std::string logs_specs;
  std::string numa_binding;
};

// Completes `options`, which has what needs no interpreting. Throws UserError.
void interpret(const Flags& flags, Options& options);

}  // namespace rebatch::torchrun
