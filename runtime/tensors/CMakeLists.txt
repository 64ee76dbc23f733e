# xxHash is compiled in from its header, so those who link the runtime need no further library.
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(pipesplit-runtime PRIVATE ${sources})
target_include_directories(pipesplit-runtime SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
