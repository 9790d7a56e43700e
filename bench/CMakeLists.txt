add_executable(dsec-bench baseline.c bench.c burst.c cycle.c exec.c idle.c main.c stream.c)
target_link_libraries(dsec-bench PRIVATE dsec_sdk dsec_base m)

add_executable(dsec-relay relay.c)
target_link_libraries(dsec-relay PRIVATE dsec_base)
