
dsec_library(dsec_rpc_server server.c server_call.c)
target_link_libraries(dsec_rpc_server PUBLIC dsec_rpc PkgConfig::UV
                                      PRIVATE PkgConfig::GRPC PkgConfig::CRYPTO Threads::Threads)
