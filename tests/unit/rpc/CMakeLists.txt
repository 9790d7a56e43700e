dsec_test(test_rpc_message SOURCES test_message.c LIBRARIES dsec_rpc PkgConfig::GRPC dsec_test_support)
