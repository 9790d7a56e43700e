add_library(dsec_net_rig STATIC rig.c)
target_link_libraries(dsec_net_rig PUBLIC dsec_net dsec_test_support)
target_compile_definitions(dsec_net_rig PRIVATE PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
add_dependencies(dsec_net_rig dsec-netd)

dsec_test(test_net_verdicts SOURCES test_verdicts.c LIBRARIES dsec_net_rig)
dsec_test(test_net_endpoints SOURCES test_endpoints.c LIBRARIES dsec_net_rig)
