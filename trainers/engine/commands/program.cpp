#include <CLI/CLI.hpp>

#include "common/command_line.h"
#include "common/job/arguments.h"
#include "common/job/protocol.h"
#include "trainers/engine/commands/commands.h"

namespace rebatch {
namespace {

// Models may share a flag.
void add_model_options(CLI::App& command, const std::vector<ModelKind>& kinds, InferOptions& inference) {
  std::map<std::string, std::string> helps;
  for (const ModelKind& kind : kinds) {
    for (const auto& [name, help] : kind.infer_options) {
      helps[name] += fmt::format("{}{}: {}", helps.contains(name) ? "\n" : "", kind.name, help);
    }
  }
  for (const auto& [name, help] : helps) {
    const auto keep = [&inference, key = name](const std::string& value) {
      inference.model_options[key] = value;
    };
    command.add_option_function<std::string>("--" + name, keep, help)->type_name("VALUE");
  }
}

}  // namespace

int run_program(const Program& program, int argc, char** argv) try {
  CLI::App app("Trains models on any number of ranks, with the same result at any micro-batch.",
               "rebatch-train");
  app.footer("Example: rebatch-train check job.toml");
  JobArguments job;
  bool for_launcher = false;
  bool elsewhere = false;

  CLI::App* train_command = app.add_subcommand("train", "Train with no launcher, and so with no restarts");
  job.add_to(*train_command);
  train_command->add_flag("--for-launcher", for_launcher)->group("");
  train_command->footer("Example: mpirun -n 4 rebatch-train train job.toml");
  train_command->callback([&] { train(program, for_launcher ? std::nullopt : std::optional(job.read())); });

  CLI::App* check_command = app.add_subcommand("check", "Check a job file, its data and its run folder");
  job.add_to(*check_command);
  check_command->add_flag("--for-launcher", for_launcher)->group("");
  check_command->footer("Example: rebatch-train check job.toml --set batch.global=64");
  check_command->add_flag("--elsewhere", elsewhere)->group("");
  check_command->callback([&] {
    check(program, for_launcher ? Json::parse(std::cin).get<JobSource>() : job.read(), for_launcher,
          elsewhere || !for_launcher);
  });

  InferOptions inference;
  CLI::App* infer_command = app.add_subcommand("infer", "Run a trained model on a file or a folder");
  infer_command->add_option("RUN_DIR", inference.run, "A run folder, or a file of weights from one")
      ->required();
  infer_command->add_option("IN", inference.input, "A file or a folder; for some models, text")->required();
  infer_command->add_option("OUT", inference.output, "Where the result goes")->required();
  infer_command
      ->add_option("--weights", inference.weights, "Those of the least validation loss, or the newest")
      ->check(CLI::IsMember({"best", "latest"}))
      ->capture_default_str();
  infer_command->add_option("--device", inference.device)
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}))
      ->capture_default_str();
  infer_command
      ->add_option("--precision", inference.precision, "By default the run's, if this device is fast at it")
      ->check(CLI::IsMember({"auto", "bf16", "tf32", "fp32"}));
  add_model_options(*infer_command, program.models, inference);
  infer_command->footer("Example: rebatch-train infer runs/dns64 noisy.wav cleaned.wav");
  infer_command->callback([&] { infer(program, inference); });

  if (program.add_commands) program.add_commands(app);
  return run_command_line(app, argc, argv);
} catch (const std::exception& error) {
  // The program's own commands or its models' options clash with those above.
  std::cerr << "rebatch-train: " << error.what() << '\n';
  return kUsageStatus;
}

}  // namespace rebatch
