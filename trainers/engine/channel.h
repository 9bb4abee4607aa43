#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "common/job/protocol.h"

namespace rebatch {

// The worker's line to the coordinator, and its signals. Without a launcher, messages go to standard output.
// Make it before any other thread, and keep it until the process ends. Any thread may call it.
class Channel {
 public:
  Channel();

  bool launched() const { return static_cast<bool>(socket_); }

  template <typename Message>
  void send(const Message& message) {
    write(encode(message));
  }

  template <typename Message>
  Message receive() {
    return take(Message::kType).template get<Message>();
  }

  void note(const std::string& text);
  // Returns once the coordinator has recorded all that was sent.
  void confirm(std::int64_t step);

  // What the coordinator needs to tell a slow rank from a hung one.
  void enter(const char* phase);
  void worked() { ++work_; }
  class Waiting {
   public:
    explicit Waiting(Channel& channel) : channel_(channel) { channel_.waiting_ = true; }
    ~Waiting() {
      channel_.waiting_ = false;
      channel_.worked();
    }

   private:
    Channel& channel_;
  };

  // `waits` says whether the device waits for other ranks, while the step's thread has gone on.
  void set_device_waits(std::function<bool()> waits);

  bool asked_to_stop_after_step() const { return stop_after_step_; }

  // `save` writes the last finished step, keeps the state from changing again, and returns that step.
  // Only rank 0 sets it, once it has a state.
  void set_last_save(std::function<std::int64_t()> save);
  // Runs that, once, and tells the coordinator.
  void end(bool finished);
  // Whether this rank speaks for the run when it ends.
  void set_leads(bool leads) { leads_ = leads; }

  // Until the agent, or mpirun, ends the process.
  [[noreturn]] static void linger();

 private:
  void listen(int signals);
  void on_message(Json message);
  void on_signal(int signal);
  void stop_at_once(int exit_status);
  void pulse();
  void write(const Json& message);
  Json take(const char* type);

  Fd socket_;
  std::mutex write_mutex_;
  std::mutex inbox_mutex_;
  std::condition_variable arrived_;
  std::deque<Json> inbox_;

  std::atomic<const char*> phase_ = protocol::kStarting;
  std::atomic<std::int64_t> work_ = 0;
  std::atomic<bool> waiting_ = false;
  std::atomic<bool> stop_after_step_ = false;
  std::atomic<bool> leads_ = true;

  std::mutex pulse_mutex_;
  std::function<bool()> device_waits_;

  std::mutex end_mutex_;
  std::function<std::int64_t()> last_save_;
  bool ended_ = false;
};

}  // namespace rebatch
