# The libraries that users link. The targets pipesplit and pipesplit-runtime are this project's own archives,
# whose every symbol is open to the tests and the modules. Each public library is made from one of them, with
# nothing compiled again: it is merged into a single object in which only its ps_ functions stay global. The
# runtime's object takes along a private copy of the compiler's internals that it uses.
set(library_folder ${PROJECT_BINARY_DIR}/lib)

function(add_public_libraries name archive)
  cmake_parse_arguments(PARSE_ARGV 2 "" "" "BORROWS" "SYSTEM")
  set(object ${library_folder}/${archive}.o)
  if(_BORROWS)
    set(borrowed $<TARGET_FILE:${_BORROWS}>)
  endif()
  add_custom_command(OUTPUT ${object} VERBATIM COMMENT "Merging ${archive} into one object"
    DEPENDS ${archive} ${_BORROWS} ${PROJECT_SOURCE_DIR}/cmake/MergeArchive.cmake
    COMMAND ${CMAKE_COMMAND} -DARCHIVE=$<TARGET_FILE:${archive}> -DBORROWED=${borrowed} -DOBJECT=${object}
            -DLINKER=${CMAKE_LINKER} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
            -P ${PROJECT_SOURCE_DIR}/cmake/MergeArchive.cmake)
  add_custom_target(${archive}-merged DEPENDS ${object})

  foreach(kind SHARED STATIC)
    string(TOLOWER ${archive}-${kind} target)
    set(suffix "")
    if(kind STREQUAL STATIC)
      set(suffix _static)
    endif()
    add_library(${target} ${kind} ${object})
    add_library(pipesplit::${name}${suffix} ALIAS ${target})
    add_dependencies(${target} ${archive}-merged)
    target_include_directories(${target} INTERFACE
      $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    target_link_libraries(${target} PRIVATE ${_SYSTEM})
    if(_BORROWS)
      target_link_libraries(${target} PUBLIC pipesplit::${_BORROWS}${suffix})
    endif()
    set_target_properties(${target} PROPERTIES
      LINKER_LANGUAGE C OUTPUT_NAME ${archive} EXPORT_NAME ${name}${suffix} INSTALL_RPATH $ORIGIN
      ARCHIVE_OUTPUT_DIRECTORY ${library_folder} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  endforeach()
  if(NOT SKBUILD) # a wheel cannot hold symbolic links
    set_target_properties(${archive}-shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
  endif()
endfunction()

# What an archive needs of the system, as plain names and flags that an installed package can repeat.
function(find_system_libraries archive result)
  get_target_property(items ${archive} LINK_LIBRARIES)
  set(found "")
  foreach(item IN LISTS items)
    if(item STREQUAL "Threads::Threads")
      list(APPEND found pthread)
    elseif(item MATCHES "^PkgConfig::")
      get_target_property(files ${item} INTERFACE_LINK_LIBRARIES)
      if(files)
        list(APPEND found ${files})
      endif()
    elseif(NOT TARGET ${item} AND NOT item MATCHES "^::@")
      list(APPEND found ${item})
    endif()
  endforeach()
  list(REMOVE_DUPLICATES found)
  set(${result} ${found} PARENT_SCOPE)
endfunction()

file(RELATIVE_PATH modules_from_program ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/pipesplit)
set_property(SOURCE ${PROJECT_SOURCE_DIR}/runtime/system/load_module.c TARGET_DIRECTORY pipesplit-runtime
             PROPERTY COMPILE_DEFINITIONS MODULES_FROM_PROGRAM="${modules_from_program}")

file(MAKE_DIRECTORY ${library_folder})
set_target_properties(pipesplit PROPERTIES OUTPUT_NAME pipesplit-internal)
set_target_properties(pipesplit-runtime PROPERTIES OUTPUT_NAME pipesplit-runtime-internal)
find_system_libraries(pipesplit compiler_needs)
find_system_libraries(pipesplit-runtime runtime_needs)
add_public_libraries(pipesplit pipesplit SYSTEM ${compiler_needs})
add_public_libraries(runtime pipesplit-runtime BORROWS pipesplit SYSTEM ${runtime_needs})
