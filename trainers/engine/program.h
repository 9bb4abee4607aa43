#pragma once

#include "trainers/engine/device.h"
#include "trainers/engine/model.h"

namespace CLI {
class App;
}

namespace rebatch {

// What makes one trainer differ from another.
struct Program {
  std::vector<ModelKind> models;
  std::function<void(CLI::App&)> add_commands;
  std::function<Hardware(DeviceChoice)> hardware = find_hardware;
};

// The whole of a trainer's main(): `train`, `check`, `infer` and the program's own commands.
int run_program(const Program& program, int argc, char** argv);

}  // namespace rebatch
