find_path(SLURM_INCLUDE_DIR slurm/spank.h REQUIRED DOC "Holds slurm/spank.h of the installed Slurm")

add_library(spank_rebatch MODULE hooks.cpp)
set_target_properties(spank_rebatch PROPERTIES PREFIX "")
target_include_directories(spank_rebatch SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_rebatch PRIVATE rebatch_common)
