include(http.cmake)

dsec_library(dsec_netd_parts dns_message.c grants.c packet.c reports.c sniff.c)
target_link_libraries(dsec_netd_parts PUBLIC dsec_rules)

pkg_check_modules(CARES REQUIRED IMPORTED_TARGET GLOBAL libcares)
add_executable(dsec-netd activity.c control.c datagrams.c dial.c dns.c dns_transport.c handover.c intake.c lookup.c loop.c
               main.c pump.c relay.c resolver.c route.c sockets.c tenant.c upstream.c)
target_link_libraries(dsec-netd PRIVATE dsec_netd_parts dsec_netd_http dsec_services PkgConfig::CARES PkgConfig::MNL
                      PkgConfig::UV Threads::Threads)
