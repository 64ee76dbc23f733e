# One program holds every target: with libFuzzer, or else with a driver that replays the seeds and findings.
file(GLOB sources CONFIGURE_DEPENDS *.c)
if(PIPESPLIT_SANITIZE MATCHES fuzzer)
  list(FILTER sources EXCLUDE REGEX /replay\\.c$)
  add_executable(fuzzer ${sources})
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
  # The mutators parse, but their own branches must not steer the search.
  target_compile_options(fuzzer PRIVATE -fno-sanitize=fuzzer-no-link)
else()
  add_executable(fuzzer ${sources})
endif()
target_link_libraries(fuzzer PRIVATE pipesplit-runtime PkgConfig::CJSON m)
target_link_options(fuzzer PRIVATE LINKER:--wrap=device_table_named,--wrap=checkpoint_checksum)
target_compile_definitions(fuzzer PRIVATE TESTS_FOLDER="${PROJECT_SOURCE_DIR}/tests")

find_program(PYTHON_PROGRAM python3)
if(PIPESPLIT_SANITIZE MATCHES fuzzer OR NOT PYTHON_PROGRAM)
  return()
endif()
add_test(NAME fuzz_seeds
         COMMAND ${PYTHON_PROGRAM} -B ${CMAKE_CURRENT_SOURCE_DIR}/seeds.py $<TARGET_FILE:pipesplit-cli> seeds)
set_tests_properties(fuzz_seeds PROPERTIES FIXTURES_SETUP fuzz_seeds TIMEOUT 600)
foreach(target program_text paddle_text paddle_json plan plan_run costs profile schedule_csv safetensors npy
               checkpoint_index model_config)
  add_test(NAME fuzz_${target}
           COMMAND fuzzer --target=${target} seeds/${target}/* ${CMAKE_CURRENT_SOURCE_DIR}/findings/${target}/*)
  set_tests_properties(fuzz_${target} PROPERTIES FIXTURES_REQUIRED fuzz_seeds TIMEOUT 600)
endforeach()
