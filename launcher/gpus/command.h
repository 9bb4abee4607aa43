#pragma once

namespace CLI {
class App;
}

namespace rebatch {

void add_gpus_command(CLI::App& app);

}  // namespace rebatch
