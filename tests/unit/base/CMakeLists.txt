add_library(dsec_test_support STATIC support.c)
target_include_directories(dsec_test_support PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(dsec_test_support PUBLIC dsec_base PkgConfig::CMOCKA)

foreach(topic buffer error file frame log path quantity remove text tree)
  dsec_test(test_base_${topic} SOURCES test_${topic}.c LIBRARIES dsec_test_support)
endforeach()
target_link_libraries(test_base_log PRIVATE PkgConfig::JANSSON)
