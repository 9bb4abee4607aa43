#include "launcher/coordinator/launch.h"

namespace rebatch {

std::optional<Interruption> Interruption::from(int signal) {
  if (signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT)
    return Interruption{signal, false};
  if (signal == SIGUSR1 || signal == SIGUSR2) return Interruption{signal, true};
  return std::nullopt;
}

std::string Interruption::describe() const {
  if (signal == 0) return "the time limit is near";
  return signal == SIGINT    ? "got Ctrl-C"
         : signal == SIGTERM ? "got SIGTERM"
         : signal == SIGHUP  ? "got SIGHUP"
         : signal == SIGQUIT ? "got SIGQUIT"
         : signal == SIGUSR2 ? "got SIGUSR2"
                             : "got SIGUSR1";
}

void Launch::interrupt(std::optional<Interruption> reason) {
  if (reason && (!interruption || (interruption->requeue && !reason->requeue))) interruption = reason;
}

void Launch::take_signal(int signal) {
  const auto& passed_on = stop_rules.passed_on;
  if (passed_on && passed_on->contains(signal)) return interrupt(Interruption{signal, false});
  const auto reason = Interruption::from(signal);
  if (reason && (!reason->requeue || (!passed_on && workload.heeds_warning(signal)))) interrupt(reason);
}

}  // namespace rebatch
