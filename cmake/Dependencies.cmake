# What libpipesplit needs. The runtime and the tests find their own.
find_package(PkgConfig REQUIRED)
find_package(FLEX 2.6 REQUIRED)
find_package(BISON 3.6 REQUIRED)
pkg_check_modules(CJSON REQUIRED IMPORTED_TARGET GLOBAL libcjson)
