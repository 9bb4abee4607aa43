pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET GLOBAL libxxhash)

# The parts of the engine that need no LibTorch.
add_library(rebatch_engine_core STATIC
  ../data/sampler.cpp
  channel.cpp
  collective/mpi.cpp
  collective/placement.cpp
  memory/arena.cpp
  memory/host_budget.cpp
  memory/packer.cpp
  memory/sizer.cpp
  storage/folders.cpp
  storage/safetensors.cpp
  storage/sample_folders.cpp
  storage/stamp.cpp
)
target_link_libraries(rebatch_engine_core PUBLIC rebatch_job PRIVATE PkgConfig::xxhash)
target_compile_definitions(rebatch_engine_core PRIVATE REBATCH_HAS_MPI=$<IF:$<BOOL:${REBATCH_MPI}>,true,false>)
if(REBATCH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI REQUIRED COMPONENTS CXX)
  add_library(rebatch_mpi MODULE collective/mpi_module.cpp)
  target_link_libraries(rebatch_mpi PRIVATE rebatch_common MPI::MPI_CXX)
  add_dependencies(rebatch_engine_core rebatch_mpi)
  install(TARGETS rebatch_mpi LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT trainer)
endif()

add_library(rebatch_engine STATIC
  accumulator.cpp
  commands/check.cpp
  commands/infer.cpp
  commands/program.cpp
  commands/train.cpp
  collective/team.cpp
  cpu_device.cpp
  device.cpp
  evaluator.cpp
  flat_layout.cpp
  gpu_check/comparison.cpp
  gpu_check/first_use.cpp
  loader.cpp
  model.cpp
  optimiser.cpp
  pass.cpp
  sample_maker.cpp
  share.cpp
  state.cpp
  stepper.cpp
  storage/restore.cpp
  storage/saver.cpp
  storage/weights.cpp
  trainer.cpp
  training_job.cpp
  upload.cpp
)
target_link_libraries(rebatch_engine PUBLIC rebatch_engine_core PRIVATE CLI11::CLI11 gomp)
rebatch_use_torch(rebatch_engine)

# Loaded only by jobs that use a GPU, so that the others start without CUDA's libraries.
if(REBATCH_CUDA)
  add_library(rebatch_cuda MODULE cuda_device.cpp collective/nccl.cpp)
  target_link_libraries(rebatch_cuda PRIVATE rebatch_common libtorch::cuda Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(rebatch_cuda PRIVATE -Wl,--no-undefined)
  install(TARGETS rebatch_cuda LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT trainer)
endif()
