add_executable(check_group check_group.c)
target_link_libraries(check_group PRIVATE test-support)

add_executable(check_delays check_delays.c)
target_link_libraries(check_delays PRIVATE test-support)

add_executable(hand_written_1f1b ${PROJECT_SOURCE_DIR}/examples/hand_written_1f1b.c)
target_link_libraries(hand_written_1f1b PRIVATE pipesplit-runtime m)
