find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
pkg_check_modules(AUDIO_LIBRARIES REQUIRED IMPORTED_TARGET GLOBAL sndfile soxr libxxhash)

# Audio files and sets of them, for any model. No LibTorch.
add_library(rebatch_audio STATIC
  audio_file.cpp
  dsp.cpp
  enhance.cpp
  index.cpp
  index_cache.cpp
  listing.cpp
  mix.cpp
  mix_command.cpp
  pairs.cpp
  parallel.cpp
  progress.cpp
  score.cpp
  segments.cpp
)
target_link_libraries(rebatch_audio PUBLIC rebatch_common
                      PRIVATE PkgConfig::AUDIO_LIBRARIES CLI11::CLI11 nlohmann_json::nlohmann_json Threads::Threads)
# At -O2 GCC leaves loops of unknown length unvectorised.
set_source_files_properties(dsp.cpp PROPERTIES COMPILE_OPTIONS -O3)
