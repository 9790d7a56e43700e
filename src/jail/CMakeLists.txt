dsec_library(dsec_jail jail.c root.c)
target_link_libraries(dsec_jail PUBLIC dsec_base Threads::Threads)

find_library(SECCOMP_STATIC libseccomp.a REQUIRED)
find_library(CAP_STATIC libcap.a REQUIRED)
add_executable(dsec-launcher child.c filter.c launcher.c)
set_target_properties(dsec-launcher PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec-launcher PRIVATE dsec_agent ${SECCOMP_STATIC} ${CAP_STATIC})
# Static, so that it has few mappings for each clone to copy, and needs nothing from an image.
target_link_options(dsec-launcher PRIVATE -static)
install(TARGETS dsec-launcher)
