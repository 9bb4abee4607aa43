#pragma once

#include <chrono>
#include <memory>
#include <variant>

#include "common/files.h"
#include "common/job/message.h"

namespace rebatch {

// An agent's first message is its Hello.
struct FromAgent {
  std::int64_t rank;
  Json message;
};
struct AgentLost {
  std::int64_t rank;
};
struct StepOutput {
  std::string bytes;
};
struct Signal {
  int number;
};
struct Quiet {};

using Event = std::variant<Quiet, FromAgent, AgentLost, StepOutput, Signal>;

// Turns the agents' connections, the step's own output and signals into one queue of events.
class Hub {
 public:
  // Listens on the loopback address alone, unless agents will run on `other_hosts`.
  explicit Hub(bool other_hosts);
  ~Hub();

  const std::string& host() const;
  int port() const;

  // Admits one agent for each of `ranks`, and returns the secret that they must bring.
  std::string open(std::int64_t ranks);
  // Closes all connections, which makes the agents end. Nothing more comes from them.
  void close();

  void watch_output(Fd pipe);
  // Never blocks. A message for an agent that is gone is dropped.
  void send(std::int64_t rank, const Json& message);

  Event next(std::chrono::milliseconds timeout);

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// `bytes` random bytes, in hexadecimal.
std::string random_token(int bytes);

}  // namespace rebatch
