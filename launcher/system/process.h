#pragma once

#include <sys/types.h>

#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/files.h"

namespace rebatch {

// The run's secret. It is in the environment, which only the owner can read, and on no command line.
inline constexpr const char* kSecretVariable = "REBATCH_SECRET";

// A program and its arguments. No shell sees them.
struct Command {
  std::vector<std::string> argv;
  std::map<std::string, std::string> set;  // variables added to this process's own
  std::vector<std::string> unset;
};

// Sets a child's variable, unless the user has.
void prefer_variable(std::map<std::string, std::string>& variables, const char* name, const char* value);

struct SpawnOptions {
  // What the child gets as descriptors 0, 1, 2 and 3; -1 leaves it this process's own, and closes 3.
  int input = -1;
  int output = -1;
  int error = -1;
  int channel = -1;
  bool own_session = false;       // out of reach of the terminal's Ctrl-C
  int death_signal = 0;           // sent to the child when this process dies
  bool first_to_die = false;      // the kernel's first choice when memory runs out
  bool ignores_warnings = false;  // SIGUSR1 and SIGUSR2
};

inline constexpr int kChannelFd = 3;

// Throws UserError if the program cannot be started.
pid_t spawn(const Command& command, const SpawnOptions& options);

// As a shell shows it: 128 + N after signal N.
int shell_status(int wait_status);

struct Pipe {
  Pipe();
  Fd read;
  Fd write;
};

struct Captured {
  int status;
  std::string output;
};

enum class Errors { kShow, kCapture };

// Runs a short command to its end. One that outlasts `timeout` is killed.
Captured capture(const Command& command, Errors errors, std::optional<std::chrono::seconds> timeout,
                 std::string_view input = {});

fs::path own_program();

// Lets this process have as many descriptors as the system allows. Its children get the old limit.
void raise_descriptor_limit();

}  // namespace rebatch
