file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE grammars CONFIGURE_DEPENDS *.y)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
if(PIPESPLIT_BUNDLE)
  set(generated ${PIPESPLIT_BUNDLE}/grammar)
endif()

# Each NAME.y goes with a NAME.l.
foreach(grammar IN LISTS grammars)
  get_filename_component(name ${grammar} NAME_WE)
  get_filename_component(folder ${grammar} DIRECTORY)
  set(stem ${generated}/${name})
  if(NOT PIPESPLIT_BUNDLE)
    bison_target(${name}_parser ${grammar} ${stem}.tab.c DEFINES_FILE ${stem}.tab.h COMPILE_FLAGS "-Wall -Werror")
    flex_target(${name}_scanner ${folder}/${name}.l ${stem}.lex.c)
    add_flex_bison_dependency(${name}_scanner ${name}_parser)
  endif()
  set_source_files_properties(${stem}.lex.c PROPERTIES
    COMPILE_OPTIONS "-Wno-unused-function;-Wno-unused-parameter;-Wno-sign-compare")
  list(APPEND sources ${stem}.tab.c ${stem}.lex.c)
endforeach()

add_library(pipesplit-grammar OBJECT ${sources})
target_include_directories(pipesplit-grammar PRIVATE ${generated})
target_link_libraries(pipesplit-grammar PRIVATE PkgConfig::CJSON)
