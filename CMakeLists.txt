cmake_minimum_required(VERSION 3.22)
project(pipesplit VERSION 0.1.0 DESCRIPTION "A pipeline-parallel compiler and runtime" LANGUAGES C)

option(PIPESPLIT_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(PIPESPLIT_INSTALL "Add the install rules" ${PROJECT_IS_TOP_LEVEL})
option(PIPESPLIT_WERROR "Treat warnings as errors" OFF)
set(PIPESPLIT_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# One folder whatever the prefix, which `cmake --install --prefix` and cpack choose only later.
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, below the prefix")
endif()
include(GNUInstallDirs)

include(cmake/Settings.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)

add_subdirectory(ir)
add_subdirectory(grammar)
add_subdirectory(passes)
add_library(pipesplit STATIC)
target_link_libraries(pipesplit PRIVATE pipesplit-ir pipesplit-grammar pipesplit-passes PkgConfig::CJSON m)
target_include_directories(pipesplit PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

add_subdirectory(runtime)
add_subdirectory(tools)

include(cmake/Libraries.cmake)
if(PIPESPLIT_INSTALL)
  include(cmake/Install.cmake)
endif()
if(PIPESPLIT_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()

if(PIPESPLIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
