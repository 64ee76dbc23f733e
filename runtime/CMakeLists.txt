find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS system/*.c device/*.c comm/*.c launch/*.c data/*.c checkpoint/*.c restore/*.c
  interpreter/*.c trainer/*.c)
add_library(pipesplit-runtime STATIC ${sources})
target_link_libraries(pipesplit-runtime PUBLIC pipesplit PRIVATE PkgConfig::CJSON Threads::Threads ${CMAKE_DL_LIBS} m)

# The other folders have more to say: flags, a dependency, or a module that is loaded on demand.
file(GLOB parts CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(part IN LISTS parts)
  get_filename_component(folder ${part} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
