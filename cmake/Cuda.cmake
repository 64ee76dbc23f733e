# Looks for the CUDA toolkit and NCCL, and sets PIPESPLIT_HAS_CUDA and PIPESPLIT_HAS_NCCL.
set(PIPESPLIT_CUDA AUTO CACHE STRING "Build the CUDA and NCCL modules: AUTO (where the toolkit is found), ON or OFF")
set_property(CACHE PIPESPLIT_CUDA PROPERTY STRINGS AUTO ON OFF)

# Where a host has PyTorch, NVIDIA's libraries may be only in pip's wheels, and have only their versioned names.
macro(find_nvidia_library prefix header name version)
  find_path(${prefix}_INCLUDE_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV ${prefix}_ROOT PATHS ${wheels} PATH_SUFFIXES include)
  find_library(${prefix}_LIBRARY NAMES ${name} lib${name}.so.${version} NAMES_PER_DIR
    HINTS ${CUDAToolkit_LIBRARY_DIR} ENV ${prefix}_ROOT PATHS ${wheels} PATH_SUFFIXES lib)
endmacro()

set(PIPESPLIT_HAS_CUDA OFF)
set(PIPESPLIT_HAS_NCCL OFF)
if(PIPESPLIT_CUDA AND NOT "$ENV{PIPESPLIT_CUDA}" STREQUAL "OFF")
  find_package(CUDAToolkit 12.0 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    execute_process(OUTPUT_VARIABLE wheels ERROR_QUIET
      COMMAND python3 -c "import glob, sys; print(*(f for p in sys.path if p for f in glob.glob(p + '/nvidia/*')), sep=';', end='')")
    find_nvidia_library(CUBLAS cublasLt.h cublasLt ${CUDAToolkit_VERSION_MAJOR})
    find_nvidia_library(NCCL nccl.h nccl 2)
  endif()
  if(CUDAToolkit_FOUND AND CUBLAS_INCLUDE_DIR AND CUBLAS_LIBRARY)
    set(PIPESPLIT_HAS_CUDA ON)
    list(APPEND CUDAToolkit_INCLUDE_DIRS ${CUBLAS_INCLUDE_DIR})
    set(known 80-real 90)
    if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
      list(APPEND known 100-real)
    endif()
    set(PIPESPLIT_CUDA_ARCHITECTURES "${known}" CACHE STRING "GPUs to compile for; one without -real also gets PTX")
    if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
      set(PIPESPLIT_HAS_NCCL ON)
    endif()
  endif()
  if(NOT PIPESPLIT_CUDA STREQUAL "AUTO" AND NOT PIPESPLIT_HAS_NCCL)
    message(FATAL_ERROR "PIPESPLIT_CUDA=ON needs nvcc 12 or later with cuBLAS (set CUDAToolkit_ROOT) and NCCL (set NCCL_ROOT)")
  endif()
endif()

# What takes long to compile, and only GPU users and the tests need. With PIPESPLIT_GPU_LATER it is left out of
# the default target, and built by `gpu`.
option(PIPESPLIT_GPU_LATER "Leave the GPU modules and their stand-in to the target gpu" OFF)
add_custom_target(gpu)
function(add_to_gpu_target)
  add_dependencies(gpu ${ARGN})
  if(PIPESPLIT_GPU_LATER)
    set_target_properties(${ARGN} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
endfunction()

# A module in `folder` that exports only what is marked PS_API, and leaves no symbol unresolved.
function(set_up_module target name folder)
  target_link_libraries(${target} PRIVATE pipesplit-runtime m)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME pipesplit-${name} LIBRARY_OUTPUT_DIRECTORY ${folder})
endfunction()

function(add_gpu_module target name folder)
  add_library(${target} MODULE ${ARGN})
  set_up_module(${target} ${name} ${folder})
  add_to_gpu_target(${target})
endfunction()

# Sets `result` to the objects that `command`, a compiler and its flags, makes of the remaining arguments.
function(compile_by_hand result how command)
  set(objects "")
  foreach(kernel IN LISTS ARGN)
    get_filename_component(name ${kernel} NAME)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    add_custom_command(OUTPUT ${object} DEPENDS ${kernel} DEPFILE ${object}.d COMMENT "Compiling ${name} ${how}" VERBATIM
      COMMAND ${command} -MD -MF ${object}.d -c ${kernel} -o ${object})
    list(APPEND objects ${object})
  endforeach()
  set(${result} ${objects} PARENT_SCOPE)
endfunction()

# Sets `result` to the objects of these sources. nvcc is called by hand: enabling CMake's CUDA language would cost
# every configuration a trial compilation.
function(compile_kernels result)
  set(flags -std=c++17 -O2 -Xptxas=--warn-on-spills --fmad=false -I${PROJECT_SOURCE_DIR}
    -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics)
  foreach(architecture IN LISTS PIPESPLIT_CUDA_ARCHITECTURES)
    string(REPLACE "-real" "" number ${architecture})
    list(APPEND flags -gencode=arch=compute_${number},code=sm_${number})
    if(number STREQUAL architecture)
      list(APPEND flags -gencode=arch=compute_${number},code=compute_${number})
    endif()
  endforeach()
  if(PIPESPLIT_WERROR)
    list(APPEND flags -Werror=all-warnings -Xptxas=--warning-as-error)
  endif()
  compile_by_hand(objects "with nvcc" "${CUDAToolkit_NVCC_EXECUTABLE};${flags}" ${ARGN})
  set(${result} ${objects} PARENT_SCOPE)
endfunction()
