add_library(dsec_test_support STATIC support.c)
target_include_directories(dsec_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(dsec_test_support PUBLIC dsec_base PkgConfig::CMOCKA)
