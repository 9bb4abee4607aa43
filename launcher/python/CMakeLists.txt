# The Python files become a zip archive inside the program, which an interpreter can import from memory.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py)
set(archive ${CMAKE_CURRENT_BINARY_DIR}/python.zip)
execute_process(COMMAND ${CMAKE_COMMAND} -E tar cf ${archive} --format=zip --mtime=2020-01-01 ${sources}
                WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
file(READ ${archive} bytes HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
file(CONFIGURE OUTPUT python_archive.inc CONTENT "\"@bytes@\"\n" @ONLY)

target_include_directories(rebatch_launcher PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
