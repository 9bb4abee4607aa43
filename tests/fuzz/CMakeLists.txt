add_library(parser_laws STATIC
  laws.cpp
  ${PROJECT_SOURCE_DIR}/launcher/cli/script_flags.cpp
  ${PROJECT_SOURCE_DIR}/launcher/cli/torchrun.cpp
  ${PROJECT_SOURCE_DIR}/trainers/engine/storage/safetensors.cpp
)
find_package(CLI11 REQUIRED)
target_link_libraries(parser_laws PUBLIC rebatch_launcher PRIVATE CLI11::CLI11)
target_compile_options(parser_laws PRIVATE -O0)

rebatch_unit_tests(seed_tests parser_laws)
target_compile_definitions(seed_tests PRIVATE REBATCH_FUZZ_SEEDS="${CMAKE_CURRENT_SOURCE_DIR}/seeds.txt")

# tools/fuzz.sh builds this with clang.
add_executable(launcher_fuzz EXCLUDE_FROM_ALL fuzz.cpp)
target_link_libraries(launcher_fuzz PRIVATE parser_laws)
target_link_options(launcher_fuzz PRIVATE -fsanitize=fuzzer)
