file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
add_library(pipesplit-passes OBJECT ${sources})
target_link_libraries(pipesplit-passes PRIVATE PkgConfig::CJSON)

# The timeline page is compiled in, as a list of bytes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS show/timeline.html)
file(READ show/timeline.html page HEX)
string(REGEX REPLACE "(..)" "'\\\\x\\1'," page "${page}")
file(CONFIGURE OUTPUT timeline.html.inc CONTENT "${page}\n")
target_include_directories(pipesplit-passes PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
