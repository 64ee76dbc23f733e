# The example, on the public static libraries. tests/tools/test_packaging.py builds it as a project of its own.
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/examples/host_compiler/*.c)
add_executable(host_compiler ${sources})
target_link_libraries(host_compiler PRIVATE pipesplit::runtime_static m)
foreach(schedule 1f1b zbv auto)
  add_test(NAME host_compiler_${schedule} COMMAND host_compiler ${schedule})
  set_tests_properties(host_compiler_${schedule} PROPERTIES TIMEOUT 120
    PASS_REGULAR_EXPRESSION "13 losses, weights and outputs equal the unsplit ones; 0 differ"
    FAIL_REGULAR_EXPRESSION "Sanitizer|error")
endforeach()
