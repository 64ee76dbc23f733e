if(NOT PIPESPLIT_HAS_CUDA)
  return()
endif()

# The host code is compiled once, for both the real module and the one that the tests link to their stand-in.
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(cuda-host OBJECT ${sources})
target_include_directories(cuda-host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
add_to_gpu_target(cuda-host)

# The sanitizers cannot see into a GPU; they check the kernels on the stand-in.
if(PIPESPLIT_SANITIZE)
  return()
endif()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
compile_kernels(objects ${kernels})
add_gpu_module(pipesplit-cuda cuda ${PROJECT_BINARY_DIR} ${objects})
target_link_libraries(pipesplit-cuda PRIVATE cuda-host CUDA::cudart_static ${CUBLAS_LIBRARY})
