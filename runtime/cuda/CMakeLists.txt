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

# nvcc is called by hand: enabling CMake's CUDA language would cost every configuration a trial compilation.
set(flags -std=c++17 -O2 -Xptxas=--warn-on-spills --fmad=false -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics -I${PROJECT_SOURCE_DIR})
foreach(architecture IN LISTS PIPESPLIT_CUDA_ARCHITECTURES)
  string(REPLACE "-real" "" number ${architecture})
  list(APPEND flags -gencode=arch=compute_${number},code=sm_${number})
  if(number STREQUAL architecture)
    list(APPEND flags -gencode=arch=compute_${number},code=compute_${number})
  endif()
endforeach()
if(PIPESPLIT_WERROR)
  list(APPEND flags -Werror=all-warnings)
endif()

file(GLOB kernels CONFIGURE_DEPENDS kernels/*.cu)
foreach(kernel IN LISTS kernels)
  get_filename_component(name ${kernel} NAME)
  set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
  add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d COMMENT "Compiling ${name} with nvcc" VERBATIM
    COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} ${flags} -MD -MF ${object}.d -c ${kernel} -o ${object})
  list(APPEND objects ${object})
endforeach()

add_gpu_module(pipesplit-cuda cuda ${PROJECT_BINARY_DIR} ${objects})
target_link_libraries(pipesplit-cuda PRIVATE cuda-host CUDA::cudart_static CUDA::cublasLt)
