file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pipesplit-passes OBJECT ${sources})
target_link_libraries(pipesplit-passes PRIVATE PkgConfig::CJSON)
