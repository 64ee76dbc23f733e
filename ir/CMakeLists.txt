file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pipesplit-ir OBJECT ${sources})
target_link_libraries(pipesplit-ir PRIVATE PkgConfig::CJSON)
