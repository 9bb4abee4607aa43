#pragma once

namespace CLI {
class App;
}

namespace rebatch {

// Adds `rebatch explain`. Its callback throws UserError.
void add_explain_command(CLI::App& app);

}  // namespace rebatch
