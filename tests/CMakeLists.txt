pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# Each unit/test_NAME.c is one test program. The other C files there are shared by all of them.
file(GLOB shared_sources CONFIGURE_DEPENDS unit/*.c)
file(GLOB test_sources CONFIGURE_DEPENDS unit/test_*.c)
list(REMOVE_ITEM shared_sources ${test_sources})
add_library(test-support STATIC ${shared_sources})
target_link_libraries(test-support PUBLIC pipesplit-runtime PkgConfig::CMOCKA PkgConfig::CJSON m)

function(add_unit_test source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source} ${ARGN})
  target_link_libraries(${name} PRIVATE test-support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT PIPESPLIT_MODULE_PATH=${PROJECT_BINARY_DIR})
endfunction()

foreach(source IN LISTS test_sources)
  add_unit_test(${source})
endforeach()

# Tests that need more than that have a folder with its own CMakeLists.txt.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
