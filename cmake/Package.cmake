# `cpack` in the build folder makes a Debian package.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_PACKAGE_CONTACT "The pipesplit project" CACHE STRING "The maintainer that the Debian package names")
set(CPACK_PACKAGE_DESCRIPTION "Cuts a program into pipeline stages, schedules them, proves the plan and runs it.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)

# Listed by hand: OpenBLAS is loaded at run time, and MPI and CUDA matter only to those who load their modules.
execute_process(COMMAND getconf GNU_LIBC_VERSION OUTPUT_VARIABLE libc ERROR_QUIET)
string(REGEX REPLACE "glibc ([0-9.]+).*" " (>= \\1)" libc "${libc}")
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libc6${libc}, libcjson1, libopenblas0-pthread")
if(runtime_needs MATCHES xxhash)
  string(APPEND CPACK_DEBIAN_PACKAGE_DEPENDS ", libxxhash0")
endif()
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "openmpi-bin, libcjson-dev, libxxhash-dev")

file(WRITE ${PROJECT_BINARY_DIR}/debian/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${PROJECT_BINARY_DIR}/debian/triggers)
include(CPack)
