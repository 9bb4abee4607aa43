find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

# The built-in rules become a string literal, so the program needs no data file.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS rules.toml)
file(READ rules.toml rules)
file(CONFIGURE OUTPUT rules.inc CONTENT "R\"toml(@rules@)toml\"\n" @ONLY)

add_library(rebatch_classifier STATIC
  advice.cpp
  classifier.cpp
  command.cpp
  evidence.cpp
  figures.cpp
  lines.cpp
  rules.cpp
)
target_include_directories(rebatch_classifier PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(rebatch_classifier PUBLIC rebatch_common
                      PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json PkgConfig::RE2 tomlplusplus::tomlplusplus)
