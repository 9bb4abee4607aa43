#include "launcher/step/hub.h"

#include <asio/io_context.hpp>
#include <asio/ip/tcp.hpp>
#include <asio/ip/v6_only.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/read_until.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>
#include <asio/write.hpp>
#include <fmt/format.h>

#include <deque>
#include <random>

#include "common/environment.h"
#include "launcher/agent/messages.h"
#include "launcher/system/keep_alive.h"
#include "launcher/system/process.h"

namespace rebatch {

using asio::ip::tcp;

struct Connection {
  explicit Connection(tcp::socket accepted) : socket(std::move(accepted)), timer(socket.get_executor()) {}

  tcp::socket socket;
  asio::steady_timer timer;
  std::string received;
  std::deque<std::string> unsent;
  std::optional<std::int64_t> rank;

  void close() {
    std::error_code ignored;
    socket.close(ignored);
    timer.cancel();
  }
};

using ConnectionPointer = std::shared_ptr<Connection>;

namespace {

// Anyone on the network can connect, so a stranger gets little room and little time.
constexpr std::size_t kMaxHelloBytes = 1024;
constexpr auto kHelloTimeout = std::chrono::seconds(60);
constexpr std::size_t kMaxMessageBytes = 4 * kMiB;

bool equal_in_constant_time(const std::string& a, const std::string& b) {
  if (a.size() != b.size()) return false;
  int difference = 0;
  for (std::size_t i = 0; i < a.size(); ++i) difference |= a[i] ^ b[i];
  return difference == 0;
}

void write_unsent(const ConnectionPointer& connection) {
  asio::async_write(connection->socket, asio::buffer(connection->unsent.front()),
                    [connection](std::error_code error, std::size_t /*count*/) {
                      if (error) return;
                      connection->unsent.pop_front();
                      if (!connection->unsent.empty()) write_unsent(connection);
                    });
}

}  // namespace

std::string random_token(int bytes) {
  std::random_device source("/dev/urandom");
  std::string token;
  for (int i = 0; i < bytes; ++i) token += fmt::format("{:02x}", source() & 0xff);
  return token;
}

class Hub::Impl {
 public:
  explicit Impl(bool other_hosts) : host(other_hosts ? host_name() : "127.0.0.1") {
    raise_descriptor_limit();
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    for (const int signal : {SIGCHLD, SIGTERM, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2}) signals.add(signal);
    if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) signals.add(SIGHUP);
    wait_for_signal();

    tcp::endpoint endpoint(other_hosts ? asio::ip::address_v4::any() : asio::ip::address_v4::loopback(), 0);
    std::error_code no_ipv6;
    if (other_hosts && !acceptor.open(tcp::v6(), no_ipv6)) {
      acceptor.set_option(asio::ip::v6_only(false));
      endpoint = {tcp::v6(), 0};
    } else {
      acceptor.open(tcp::v4());
    }
    acceptor.bind(endpoint);
    acceptor.listen();
    accept();
  }

  void read_output() {
    output.async_read_some(asio::buffer(output_block), [this](std::error_code error, std::size_t count) {
      if (error) return;
      events.emplace_back(StepOutput{{output_block.data(), count}});
      read_output();
    });
  }

  asio::io_context context;
  tcp::acceptor acceptor{context};
  asio::signal_set signals{context};
  asio::posix::stream_descriptor output{context};
  std::array<char, 64 * kKiB> output_block{};
  std::string host;
  std::string secret;
  std::vector<ConnectionPointer> agents;
  std::deque<Event> events;

 private:
  void wait_for_signal() {
    signals.async_wait([this](std::error_code error, int number) {
      if (error) return;
      events.emplace_back(Signal{number});
      wait_for_signal();
    });
  }

  void accept() {
    acceptor.async_accept([this](std::error_code error, tcp::socket socket) {
      accept();
      if (error) return;
      tune_control_socket(socket.native_handle());
      const auto connection = std::make_shared<Connection>(std::move(socket));
      connection->timer.expires_after(kHelloTimeout);
      connection->timer.async_wait([connection](std::error_code /*cancelled*/) {
        if (!connection->rank) connection->close();
      });
      read(connection);
    });
  }

  void read(const ConnectionPointer& connection) {
    const auto buffer =
        asio::dynamic_buffer(connection->received, connection->rank ? kMaxMessageBytes : kMaxHelloBytes);
    asio::async_read_until(
        connection->socket, buffer, '\n', [this, connection](std::error_code error, std::size_t size) {
          if (!connection->socket.is_open()) return;
          Json message = Json::parse(std::string_view(connection->received).substr(0, size), nullptr, false);
          connection->received.erase(0, size);
          if (!error && message.contains("type") && (connection->rank || admit(connection, message))) {
            events.emplace_back(FromAgent{*connection->rank, std::move(message)});
            return read(connection);
          }
          connection->close();
          if (connection->rank) events.emplace_back(AgentLost{*connection->rank});
        });
  }

  bool admit(const ConnectionPointer& connection, const Json& message) {
    try {
      const auto hello = decode<agent::Hello>(message);
      if (!hello || !equal_in_constant_time(hello->secret, secret) || hello->rank < 0 ||
          hello->rank >= std::ssize(agents) || agents[hello->rank]) {
        return false;
      }
      connection->rank = hello->rank;
      agents[hello->rank] = connection;
      return true;
    } catch (const Json::exception&) {
      return false;
    }
  }
};

Hub::Hub(bool other_hosts) : impl_(std::make_unique<Impl>(other_hosts)) {}
Hub::~Hub() = default;

const std::string& Hub::host() const { return impl_->host; }
int Hub::port() const { return impl_->acceptor.local_endpoint().port(); }

std::string Hub::open(std::int64_t ranks) {
  close();
  impl_->agents.resize(ranks);
  // A new one each time, so that a straggler of the last step cannot join this one.
  return impl_->secret = random_token(16);
}

void Hub::close() {
  for (const ConnectionPointer& connection : std::exchange(impl_->agents, {})) {
    if (connection) connection->close();
  }
  std::erase_if(impl_->events, [](const Event& event) {
    return std::holds_alternative<FromAgent>(event) || std::holds_alternative<AgentLost>(event);
  });
}

void Hub::watch_output(Fd pipe) {
  std::error_code ignored;
  impl_->output.close(ignored);
  impl_->output.assign(pipe.release());
  impl_->read_output();
}

void Hub::send(std::int64_t rank, const Json& message) {
  const ConnectionPointer connection = rank < std::ssize(impl_->agents) ? impl_->agents[rank] : nullptr;
  if (!connection || !connection->socket.is_open()) return;
  connection->unsent.push_back(json_line(message));
  if (connection->unsent.size() == 1) write_unsent(connection);
}

Event Hub::next(std::chrono::milliseconds timeout) {
  const auto deadline = std::chrono::steady_clock::now() + timeout;
  while (impl_->events.empty()) {
    if (impl_->context.poll_one() == 0 && impl_->context.run_one_until(deadline) == 0) return Quiet{};
  }
  Event event = std::move(impl_->events.front());
  impl_->events.pop_front();
  return event;
}

}  // namespace rebatch
