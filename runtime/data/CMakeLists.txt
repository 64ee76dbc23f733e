file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(pipesplit-runtime PRIVATE ${sources})
