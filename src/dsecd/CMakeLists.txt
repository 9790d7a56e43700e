dsec_library(dsec_daemon_options options.c options_check.c)
target_include_directories(dsec_daemon_options PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(dsec_daemon_options PUBLIC dsec_base PRIVATE dsec_placement dsec_ini)

add_executable(dsecd
  admin_token.c cluster.c daemon.c host.c listeners.c main.c pager_home.c supervisor.c terms.c vetting.c)
target_link_libraries(dsecd PRIVATE dsec_daemon_options dsec_front dsec_gateway dsec_container dsec_fncall dsec_microvm dsec_fullvm)
add_dependencies(dsecd dsec-agent dsec-launcher dsec-netd dsec-steward)
