file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(pipesplit-runtime PRIVATE ${sources})

# vector/routines.c is compiled once for each instruction set; the device chooses among them when it opens.
function(add_vector_routines name)
  add_library(pipesplit-${name} OBJECT vector/routines.c)
  target_compile_options(pipesplit-${name} PRIVATE -fno-math-errno ${ARGN})
  target_compile_definitions(pipesplit-${name} PRIVATE ROUTINES=${name}_routines INSTRUCTION_SET="${name}")
  target_sources(pipesplit-runtime PRIVATE $<TARGET_OBJECTS:pipesplit-${name}>)
endfunction()

add_vector_routines(portable)
include(CheckSymbolExists)
check_symbol_exists(__x86_64__ "" PIPESPLIT_X86_64)
if(PIPESPLIT_X86_64)
  add_vector_routines(avx2 -mavx2 -mfma)
  add_vector_routines(avx512 -mavx512f -mfma)
endif()
