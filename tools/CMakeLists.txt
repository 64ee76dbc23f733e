file(GLOB sources CONFIGURE_DEPENDS cli/*.c)
add_executable(pipesplit-cli ${sources})
target_link_libraries(pipesplit-cli PRIVATE pipesplit-runtime m)
set_target_properties(pipesplit-cli PROPERTIES OUTPUT_NAME pipesplit RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
