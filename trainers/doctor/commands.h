#pragma once

namespace CLI {
class App;
}

namespace rebatch {

// The hidden commands of common/job/gpu_trial.h.
void add_doctor_commands(CLI::App& app);

}  // namespace rebatch
