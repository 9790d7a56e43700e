pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# dsec_test(NAME SOURCES files... LIBRARIES targets...): a cmocka program, built as bin/NAME and run by ctest.
function(dsec_test name)
  cmake_parse_arguments(TEST "" "" "SOURCES;LIBRARIES" ${ARGN})
  add_executable(${name} ${TEST_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(${name} PRIVATE ${TEST_LIBRARIES} PkgConfig::CMOCKA)
  add_test(NAME ${name} COMMAND ${name})
endfunction()

file(GLOB folders CONFIGURE_DEPENDS unit/*/CMakeLists.txt fuzz/CMakeLists.txt sdk/CMakeLists.txt sim/CMakeLists.txt)
foreach(list ${folders})
  get_filename_component(folder ${list} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
