# A stand-in for GPUs, and the project's own modules linked against it, all in the build's stand-in/ folder.
set(folder ${PROJECT_BINARY_DIR}/stand-in)

add_library(stand-in SHARED engine.c memory.c fabric.c ascend.c)
find_package(Threads REQUIRED)
target_link_libraries(stand-in PRIVATE pipesplit-runtime Threads::Threads m)
set_target_properties(stand-in PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${folder})
add_to_gpu_target(stand-in)

# The real HCCL module loads these by name.
foreach(name libascendcl.so libhccl.so)
  add_custom_command(TARGET stand-in POST_BUILD COMMAND ${CMAKE_COMMAND} -E create_symlink libstand-in.so ${folder}/${name})
endforeach()

if(PIPESPLIT_HAS_CUDA)
  target_sources(stand-in PRIVATE cuda_runtime.c cublas.c fibres.c)
  target_include_directories(stand-in SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  # The sanitizers would take a switch of stacks for a fault.
  set_source_files_properties(fibres.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

  set(flags -x c++ -std=c++17 -O2 -g1 -fPIC -fvisibility=hidden -fno-exceptions -fno-rtti -fno-strict-aliasing -ffp-contract=off -Wall -Wextra
    -I${PROJECT_SOURCE_DIR} -include ${CMAKE_CURRENT_SOURCE_DIR}/cuda_on_host.cuh)
  if(PIPESPLIT_SANITIZE)
    list(APPEND flags -O1 -fsanitize=${PIPESPLIT_SANITIZE} -fno-sanitize-recover=all)
  endif()
  # The kernels need no C++ library, and wherever nvcc works, the C compiler can compile C++.
  file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/cuda/kernels/*.cu)
  compile_by_hand(objects "for the host" "${CMAKE_C_COMPILER};${flags}" ${kernels}
    ${PROJECT_SOURCE_DIR}/runtime/ccl/sum_in_order.cu)
  list(POP_BACK objects sum_in_order)
  add_gpu_module(stand-in-cuda cuda ${folder} ${objects})
  target_link_libraries(stand-in-cuda PRIVATE cuda-host stand-in)
endif()

if(PIPESPLIT_HAS_NCCL)
  target_sources(stand-in PRIVATE nccl.c)
  target_include_directories(stand-in SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  add_gpu_module(stand-in-nccl nccl ${folder} ${sum_in_order})
  target_link_libraries(stand-in-nccl PRIVATE nccl-host stream-transport stand-in)
endif()
