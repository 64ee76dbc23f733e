if(NOT PIPESPLIT_BUNDLE)
  pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)
endif()

# Each test_NAME.c is one test program. They all share the C files of support/.
file(GLOB shared_sources CONFIGURE_DEPENDS support/*.c)
file(GLOB_RECURSE test_sources CONFIGURE_DEPENDS test_*.c)
add_library(test-support STATIC ${shared_sources})
target_link_libraries(test-support PUBLIC pipesplit-runtime PkgConfig::CMOCKA PkgConfig::CJSON m)

foreach(source IN LISTS test_sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_compile_definitions(${name} PRIVATE TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}")
  target_link_libraries(${name} PRIVATE test-support)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 600 ENVIRONMENT PIPESPLIT_MODULE_PATH=${PROJECT_BINARY_DIR})
endforeach()

# Tests that need more than that have a folder with its own CMakeLists.txt.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
