add_executable(check_group check_group.c)
target_link_libraries(check_group PRIVATE test-support)

add_executable(check_delays check_delays.c)
target_link_libraries(check_delays PRIVATE test-support)

add_executable(hand_written_1f1b ${PROJECT_SOURCE_DIR}/examples/hand_written_1f1b.c)
target_link_libraries(hand_written_1f1b PRIVATE pipesplit-runtime m)

foreach(example two_plans own_tensors differentiated_graph)
  add_executable(${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(${example} PRIVATE pipesplit-runtime)
endforeach()
add_test(NAME two_plans COMMAND two_plans)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(ping_pong ${PROJECT_SOURCE_DIR}/tools/bench/ping_pong.c)
  target_link_libraries(ping_pong PRIVATE pipesplit-runtime MPI::MPI_C)
endif()
