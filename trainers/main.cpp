#include "trainers/audio/commands.h"
#include "trainers/doctor/commands.h"
#include "trainers/engine/program.h"
#include "trainers/models/all.h"
#include "trainers/models/demucs/import.h"

// What can throw is in callbacks, which run_program calls and catches.
// NOLINTNEXTLINE(bugprone-exception-escape)
int main(int argc, char** argv) {
  const auto add_commands = [](CLI::App& app) {
    rebatch::add_mix_command(app);
    rebatch::add_score_command(app);
    rebatch::add_import_command(app);
    rebatch::add_doctor_commands(app);
  };
  return rebatch::run_program({rebatch::built_in_models(), add_commands}, argc, argv);
}
