# Programs that check whichever GPU modules $PIPESPLIT_MODULE_PATH leads to: the real ones, or the stand-in's.
file(GLOB sources CONFIGURE_DEPENDS check_*.c)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test-support)
  add_to_gpu_target(${name})
endforeach()
target_sources(check_hccl PRIVATE ${PROJECT_SOURCE_DIR}/runtime/ccl/ascend.c)
