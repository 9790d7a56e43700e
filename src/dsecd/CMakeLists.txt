pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)

dsec_library(dsec_daemon_options options.c)
target_link_libraries(dsec_daemon_options PUBLIC dsec_base PRIVATE PkgConfig::INIH)

add_executable(dsecd host.c listeners.c main.c pager_home.c)
target_link_libraries(dsecd PRIVATE dsec_daemon_options dsec_front dsec_container)
add_dependencies(dsecd dsec-launcher)
install(TARGETS dsecd)
