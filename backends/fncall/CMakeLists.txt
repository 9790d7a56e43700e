dsec_library(dsec_parcel parcel.c)
target_link_libraries(dsec_parcel PUBLIC dsec_backends)

dsec_library(dsec_fncall fncall.c)
target_link_libraries(dsec_fncall PUBLIC dsec_backends PRIVATE dsec_parcel dsec_edits)

# Static, so that its init needs nothing from an image and is cheap to fork.
add_executable(dsec-steward
  parcel.c steward/cgroup_view.c steward/files.c steward/forking.c steward/incidents.c steward/init.c steward/main.c
  steward/protection.c steward/root.c steward/stage.c steward/supervise.c steward/traces.c steward/uplink.c
  steward/waits.c steward/warden.c steward/zygote.c ${PROJECT_SOURCE_DIR}/src/resource/cgroup_limits.c)
set_target_properties(dsec-steward PROPERTIES DSEC_BARE ON)
target_include_directories(dsec-steward PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(dsec-steward PRIVATE dsec_agent dsec_confinement dsec_edits_bare)
target_link_options(dsec-steward PRIVATE -static)
dsec_embed(dsec-steward zygote.py)
