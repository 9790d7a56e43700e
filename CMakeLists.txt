cmake_minimum_required(VERSION 3.22)
project(dsec VERSION 0.1.0 LANGUAGES C)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()
option(DSEC_WERROR "Treat compiler warnings as errors" OFF)
option(DSEC_TESTS "Build the tests" OFF)
option(DSEC_BENCH "Build the benchmarks" OFF)
set(DSEC_SANITIZE "" CACHE STRING "Sanitizers, as for -fsanitize=")

include(GNUInstallDirs)
include(cmake/toolchain.cmake)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(CURL REQUIRED IMPORTED_TARGET GLOBAL libcurl)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)
pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL sqlite3)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)

# Lowest first: a folder may link only those before it.
foreach(folder
    src/base proto src/rpc sdk/c src/agent src/resource src/store src/oci src/layer src/pager src/iam src/image src/jail
    src/net src/netd src/guest src/devices src/cluster src/gossip src/jobs src/quota src/claims backends
    backends/container backends/fncall backends/vm backends/vm/qemu backends/vm/firecracker backends/microvm
    backends/fullvm src/node src/journal src/calls src/workflow src/docker src/front
    src/gateway src/cli src/dsecd deploy)
  add_subdirectory(${folder})
endforeach()

if(DSEC_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(DSEC_BENCH)
  add_subdirectory(bench)
endif()
