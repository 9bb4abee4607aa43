rebatch_unit_tests(plugin_tests rebatch_plugin Threads::Threads)
add_dependencies(plugin_tests stand_in_nvml)
target_compile_definitions(plugin_tests PRIVATE
  REBATCH_STAND_IN_NVML="$<TARGET_FILE:stand_in_nvml>"
  REBATCH_PARSER_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/parser_seeds.txt")

# tools/fuzz.sh builds this with clang.
add_executable(plugin_fuzz EXCLUDE_FROM_ALL fuzz.cpp)
target_link_libraries(plugin_fuzz PRIVATE rebatch_plugin)
target_link_options(plugin_fuzz PRIVATE -fsanitize=fuzzer)
