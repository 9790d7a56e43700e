dsec_library(dsec_netd_client netd_client.c netd_process.c netd_resolvers.c netd_sockets.c)
target_link_libraries(dsec_netd_client PUBLIC dsec_rules PRIVATE dsec_netlink Threads::Threads)
