rebatch_unit_tests(engine_tests rebatch_engine_core)

add_executable(faulty-train faulty_train.cpp odd_model.cpp)
target_link_libraries(faulty-train PRIVATE rebatch_models rebatch_engine)
target_link_options(faulty-train PRIVATE -Wl,--wrap=write)
rebatch_use_torch(faulty-train)
