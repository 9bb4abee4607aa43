#pragma once

#include <CLI/CLI.hpp>

namespace rebatch {

void add_init_command(CLI::App& app);
void add_run_command(CLI::App& app);
void add_submit_command(CLI::App& app);
void add_status_command(CLI::App& app);
void add_logs_command(CLI::App& app);
void add_report_command(CLI::App& app);
void add_explain_command(CLI::App& app);
void add_doctor_command(CLI::App& app);
void add_gpus_command(CLI::App& app);
void add_agent_command(CLI::App& app);

}  // namespace rebatch
