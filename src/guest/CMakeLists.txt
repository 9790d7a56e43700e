include(layers.cmake)

set(resource ${PROJECT_SOURCE_DIR}/src/resource)
set(layer ${PROJECT_SOURCE_DIR}/src/layer)
add_executable(dsec-agent
  changes.c confinement.c control.c devices.c identity.c init.c link.c main.c microvm.c modules.c port.c reclaim.c root.c service.c
  ${resource}/cgroup_layout.c ${resource}/cgroup_limits.c ${layer}/change_scan.c ${layer}/change_wire.c)
set_target_properties(dsec-agent PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec-agent PRIVATE dsec_agent dsec_edits_bare dsec_guest_layers dsec_sentry)
# Stripped of debugging information, which every microVM would hold in its memory.
target_link_options(dsec-agent PRIVATE -static -Wl,--strip-debug)
