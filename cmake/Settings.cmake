# How all of the project's C is compiled.
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_C_FLAGS_SANITIZE "-O1 -g1 -fno-omit-frame-pointer")

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_XOPEN_SOURCE=700 _DEFAULT_SOURCE PIPESPLIT_VERSION="${PROJECT_VERSION}")

# The same bits need the compiler to keep each rounding that the source has.
set(c_flags -ffp-contract=off -Wall -Wextra -Wvla)
if(CMAKE_C_COMPILER_ID STREQUAL "GNU")
  # It flags every argument of a function with a trap (ir/base/context.h); none is read after the jump.
  list(APPEND c_flags -Wno-clobbered)
endif()
if(PIPESPLIT_WERROR)
  list(APPEND c_flags -Werror)
endif()
if(PIPESPLIT_SANITIZE)
  list(APPEND c_flags -fsanitize=${PIPESPLIT_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${PIPESPLIT_SANITIZE})
  if(CMAKE_C_COMPILER_ID MATCHES "Clang")
    # Unlike gcc's, this check refuses NULL + 0, the end of an empty array, which both compilers define.
    list(APPEND c_flags -fno-sanitize=pointer-overflow)
  endif()
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${c_flags}>")
