dsec_library(dsec_edits edits.c protect.c)
target_link_libraries(dsec_edits PUBLIC dsec_base)

dsec_library(dsec_edits_bare edits.c protect.c)
set_target_properties(dsec_edits_bare PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec_edits_bare PUBLIC dsec_base_bare)

dsec_library(dsec_jail jail.c masks.c own_limits.c root.c)
target_link_libraries(dsec_jail PUBLIC dsec_base dsec_edits Threads::Threads)

find_library(SECCOMP_STATIC libseccomp.a REQUIRED)
find_library(CAP_STATIC libcap.a REQUIRED)
dsec_library(dsec_confinement bpf.c filter.c furnish.c ioctls.c masks.c own_limits.c programs.c refusals.c rules.c)
set_target_properties(dsec_confinement PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec_confinement PUBLIC dsec_base_bare PRIVATE ${SECCOMP_STATIC} ${CAP_STATIC})

dsec_library(dsec_sentry sentry.c)
set_target_properties(dsec_sentry PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec_sentry PUBLIC dsec_agent dsec_confinement)

add_executable(dsec-launcher child.c launcher.c)
set_target_properties(dsec-launcher PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec-launcher PRIVATE dsec_agent_listener dsec_sentry)
# Static, so that it has few mappings for each clone to copy, and needs nothing from an image.
target_link_options(dsec-launcher PRIVATE -static)

dsec_library(dsec_cell cell.c cell_log.c cell_network.c)
target_link_libraries(dsec_cell PUBLIC dsec_base Threads::Threads)

add_executable(dsec-cell cell_dhcp.c cell_filter.c cell_log.c cell_main.c cell_mould.c cell_warder.c)
set_target_properties(dsec-cell PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec-cell PRIVATE dsec_confinement)
# Static, since it is started for every machine and stays as its warder.
target_link_options(dsec-cell PRIVATE -static)
add_dependencies(dsec_cell dsec-cell)
