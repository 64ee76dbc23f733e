# Transports over vendors' collective communication libraries.
add_library(stream-transport OBJECT stream_transport.c)

# HCCL is found when it is first used, so its module is always built.
add_library(pipesplit-hccl MODULE hccl.c ascend.c)
target_link_libraries(pipesplit-hccl PRIVATE stream-transport ${CMAKE_DL_LIBS})
set_up_module(pipesplit-hccl hccl ${PROJECT_BINARY_DIR})
add_dependencies(gpu pipesplit-hccl)

if(PIPESPLIT_HAS_NCCL)
  # Compiled once, for both the real module and the one that the tests link to their stand-in.
  add_library(nccl-host OBJECT nccl.c nccl_ending.c ordered_sums.c own_gpu.c ../cuda/gpu.c)
  target_include_directories(nccl-host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS} ${NCCL_INCLUDE_DIR})
  add_to_gpu_target(nccl-host)
  if(NOT PIPESPLIT_SANITIZE)
    compile_kernels(objects ${CMAKE_CURRENT_SOURCE_DIR}/sum_in_order.cu)
    add_gpu_module(pipesplit-nccl nccl ${PROJECT_BINARY_DIR} ${objects})
    target_link_libraries(pipesplit-nccl PRIVATE nccl-host stream-transport CUDA::cudart_static ${NCCL_LIBRARY} Threads::Threads)
  endif()
endif()
