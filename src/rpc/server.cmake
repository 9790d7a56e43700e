dsec_library(dsec_rpc_server local.c server.c server_call.c server_grpc.c server_hangup.c)
target_link_libraries(dsec_rpc_server PUBLIC dsec_rpc PkgConfig::UV
                                      PRIVATE PkgConfig::GRPC Threads::Threads ${CMAKE_DL_LIBS})

pkg_check_modules(SSL REQUIRED IMPORTED_TARGET GLOBAL libssl)
dsec_library(dsec_rpc_peers peers.c peer_call.c peer_link.c peer_listener.c peer_served.c peer_stream.c peer_tls.c)
target_link_libraries(dsec_rpc_peers PUBLIC dsec_rpc_server PRIVATE PkgConfig::GRPC PkgConfig::SSL PkgConfig::CRYPTO)
