dsec_test(test_front_input SOURCES test_input.c LIBRARIES dsec_front_input dsec_test_support)
# The test defines what machine_streams.c needs of the node and the server.
dsec_test(test_front_machine_streams SOURCES test_machine_streams.c ${PROJECT_SOURCE_DIR}/src/front/machine_streams.c
          ${PROJECT_SOURCE_DIR}/src/front/answers.c LIBRARIES dsec_front_input dsec_test_support PkgConfig::UV)
