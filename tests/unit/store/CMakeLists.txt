pkg_check_modules(TEST_SECCOMP REQUIRED IMPORTED_TARGET libseccomp)

# A test double of 3FS's library, in a directory of its own so that nothing finds it by accident.
set(double_directory ${PROJECT_BINARY_DIR}/usrbio-double)
add_library(hf3fs_api_shared SHARED usrbio_double.c)
target_include_directories(hf3fs_api_shared PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(hf3fs_api_shared PRIVATE Threads::Threads)
set_target_properties(hf3fs_api_shared PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${double_directory})

add_library(dsec_store_test_support STATIC reads.c)
target_link_libraries(dsec_store_test_support PUBLIC dsec_store dsec_test_support PRIVATE PkgConfig::TEST_SECCOMP)

foreach(topic contract dir s3_answers s3_formats threefs usrbio_double)
  dsec_test(test_store_${topic} SOURCES test_${topic}.c LIBRARIES dsec_store_test_support)
endforeach()
target_link_libraries(test_store_s3_formats PRIVATE PkgConfig::CURL)
target_link_libraries(test_store_usrbio_double PRIVATE hf3fs_api_shared)
foreach(test test_store_contract test_store_threefs)
  add_dependencies(${test} hf3fs_api_shared)
  set_tests_properties(${test} PROPERTIES ENVIRONMENT "LD_LIBRARY_PATH=${double_directory};DSEC_USRBIO_CHECK_LEAKS=1")
endforeach()
