include(${PROJECT_SOURCE_DIR}/cmake/LibTorch.cmake)
option(REBATCH_MPI "Use MPI between CPU ranks; without it a CPU job has one rank" ON)
find_package(CLI11 REQUIRED)

# The program finds the GPU and MPI modules through these, in the build folder and once installed.
set(CMAKE_BUILD_RPATH $ORIGIN/../lib)
set(CMAKE_INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})

add_subdirectory(engine)
add_subdirectory(nn)
add_subdirectory(kernels)
add_subdirectory(audio)
add_subdirectory(image)
add_subdirectory(models/demucs)
add_subdirectory(models/tacotron2)
add_subdirectory(models/vocoder)
add_subdirectory(models/stargan)
add_subdirectory(models/yukarin)

# Those of models/all.h.
add_library(rebatch_models INTERFACE)
target_link_libraries(rebatch_models INTERFACE
  rebatch_demucs
  rebatch_tacotron2
  rebatch_vocoder
  rebatch_stargan
  rebatch_yukarin
)

add_executable(rebatch-train doctor/commands.cpp doctor/small_jobs.cpp main.cpp)
target_link_libraries(rebatch-train PRIVATE rebatch_models rebatch_audio rebatch_engine CLI11::CLI11)
rebatch_use_torch(rebatch-train)
include(${PROJECT_SOURCE_DIR}/cmake/InstallTrainer.cmake)
include(${PROJECT_SOURCE_DIR}/cmake/InstallLibrary.cmake)
