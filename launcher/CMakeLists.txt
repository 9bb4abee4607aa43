find_package(CLI11 REQUIRED)
find_path(REBATCH_ASIO_INCLUDE asio.hpp REQUIRED)
find_path(REBATCH_BOOST_INCLUDE boost/crc.hpp REQUIRED)
find_path(REBATCH_RAPIDJSON_INCLUDE rapidjson/reader.h REQUIRED)
pkg_check_modules(launcher_xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(classifier)

add_library(rebatch_launcher STATIC
  agent/agent.cpp
  agent/heir.cpp
  agent/memory_gauge.cpp
  agent/node.cpp
  agent/outlet.cpp
  agent/worker.cpp
  diagnosis/first_cause.cpp
  diagnosis/hang.cpp
  diagnosis/memory_trace.cpp
  diagnosis/script_output.cpp
  diagnosis/symptoms.cpp
  job/event_reader.cpp
  job/fits.cpp
  job/history.cpp
  job/journal.cpp
  job/run_event.cpp
  job/tensorboard.cpp
  job/tfevents.cpp
  policy/policy.cpp
  policy/watchdog.cpp
  run/attempt.cpp
  run/coordinator.cpp
  run/ending.cpp
  run/gpu_watch.cpp
  run/hooks.cpp
  run/launch.cpp
  run/recorder.cpp
  run/step_keeper.cpp
  run/time_limit.cpp
  run/trainer_workload.cpp
  run/usage_meter.cpp
  run/workload.cpp
  script/checkpoints.cpp
  script/memory_policy.cpp
  script/options.cpp
  script/placeholders.cpp
  script/resumption.cpp
  script/script_workload.cpp
  slurm/allocation.cpp
  slurm/batch_script.cpp
  slurm/client.cpp
  slurm/gpu_grant.cpp
  slurm/plugin.cpp
  slurm/requeue.cpp
  step/hub.cpp
  step/layout.cpp
  step/step.cpp
  system/process.cpp
  system/process_tree.cpp
)
target_include_directories(rebatch_launcher SYSTEM PRIVATE ${REBATCH_ASIO_INCLUDE} ${REBATCH_BOOST_INCLUDE}
                           ${REBATCH_RAPIDJSON_INCLUDE})
target_link_libraries(rebatch_launcher PUBLIC rebatch_job rebatch_classifier PRIVATE PkgConfig::launcher_xxhash)
target_precompile_headers(rebatch_launcher PRIVATE <fmt/format.h> <nlohmann/json.hpp> <filesystem> <chrono>)

add_executable(rebatch
  commands/commands.cpp
  commands/job_request.cpp
  commands/run.cpp
  commands/slurm_arguments.cpp
  commands/submit.cpp
  commands/watching.cpp
  main.cpp
)
target_link_libraries(rebatch PRIVATE rebatch_launcher CLI11::CLI11)
target_precompile_headers(rebatch PRIVATE <CLI/CLI.hpp> <fmt/format.h> <nlohmann/json.hpp>)
add_subdirectory(doctor)
add_subdirectory(gpus)
add_subdirectory(init)
install(TARGETS rebatch COMPONENT launcher)
rebatch_install_manual(rebatch launcher)

add_subdirectory(report)
add_subdirectory(torchrun)
add_subdirectory(warm)
