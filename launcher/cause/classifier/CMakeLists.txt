find_package(tomlplusplus REQUIRED)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)

add_library(rebatch_classifier STATIC
  advice.cpp
  classifier.cpp
  evidence.cpp
  figures.cpp
  lines.cpp
  rules.cpp
)
rebatch_embed_text(rebatch_classifier rules.toml)
target_link_libraries(rebatch_classifier PUBLIC rebatch_common
                      PRIVATE PkgConfig::RE2 tomlplusplus::tomlplusplus)
