find_package(CLI11 REQUIRED)
find_path(REBATCH_ASIO_INCLUDE asio.hpp REQUIRED)
find_path(REBATCH_BOOST_INCLUDE boost/crc.hpp REQUIRED)
pkg_check_modules(launcher_xxhash REQUIRED IMPORTED_TARGET libxxhash)

add_subdirectory(cause/classifier)

# A folder includes only those that stand before it here; tests/launcher/test_folders.py holds it to that.
set(folders system slurm run_folder agent step cause policy workload coordinator torchrun report doctor)
list(TRANSFORM folders APPEND /*.cpp)
file(GLOB sources CONFIGURE_DEPENDS ${folders})
add_library(rebatch_launcher STATIC ${sources})
rebatch_embed_text(rebatch_launcher report/page.css)
target_include_directories(rebatch_launcher SYSTEM PRIVATE ${REBATCH_ASIO_INCLUDE} ${REBATCH_BOOST_INCLUDE})
# glibc has its base64 in libresolv.
target_link_libraries(rebatch_launcher PUBLIC rebatch_job rebatch_classifier PRIVATE PkgConfig::launcher_xxhash resolv)
target_precompile_headers(rebatch_launcher PRIVATE <fmt/format.h> <nlohmann/json.hpp> <filesystem> <chrono>)
add_subdirectory(python)

file(GLOB sources CONFIGURE_DEPENDS cli/*.cpp)
add_executable(rebatch ${sources})
target_link_libraries(rebatch PRIVATE rebatch_launcher CLI11::CLI11)
target_precompile_headers(rebatch PRIVATE <CLI/CLI.hpp> <fmt/format.h> <nlohmann/json.hpp>)
add_subdirectory(cli)
install(TARGETS rebatch COMPONENT launcher)
rebatch_install_manual(rebatch launcher)
