# A project of its own: build it against an installed pipesplit, or give PIPESPLIT_REPOSITORY to fetch one.
cmake_minimum_required(VERSION 3.22)
project(host_compiler LANGUAGES C)

if(PIPESPLIT_REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(pipesplit GIT_REPOSITORY ${PIPESPLIT_REPOSITORY} GIT_TAG HEAD)
  FetchContent_MakeAvailable(pipesplit)
else()
  find_package(pipesplit 0.1 REQUIRED)
endif()

add_executable(host_compiler main.c graph.c lowering.c)
target_compile_options(host_compiler PRIVATE -ffp-contract=off)
target_link_libraries(host_compiler PRIVATE pipesplit::runtime m)
