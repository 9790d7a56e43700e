add_subdirectory(kernel)
include(rules.cmake)
include(netd_client.cmake)

# The daemon links it too, to undo the router's work when it purges.
dsec_library(dsec_router_parts router/exceptions.c router/forwarding.c router/inner.c router/node_addresses.c
             router/node_table.c router/ports.c router/uplink.c)
target_link_libraries(dsec_router_parts PUBLIC dsec_netlink dsec_rules)

add_executable(dsec-router router/main.c)
target_link_libraries(dsec-router PRIVATE dsec_router_parts)

dsec_library(dsec_net endpoint.c filter.c net.c program.c router_client.c sweep.c wire.c)
target_link_libraries(dsec_net PUBLIC dsec_services dsec_netlink PRIVATE dsec_netd_client dsec_router_parts Threads::Threads)
add_dependencies(dsec_net dsec-router)
