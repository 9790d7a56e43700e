add_executable(dsec-agent
  channel.c command.c exec.c leaf.c link.c loop.c main.c outlet.c reader.c requests.c ring.c settings.c shell.c
  shell_jobs.c shell_script.c spawn.c stdio_plan.c transfer.c tunnel.c usage.c user.c)
set_target_properties(dsec-agent PROPERTIES DSEC_BARE ON)
target_link_libraries(dsec-agent PRIVATE dsec_base_bare)
# Static, because an image may have no libc; at a fixed address, because relocating would give each agent its own copy
# of pages that all can share.
target_link_options(dsec-agent PRIVATE -static)
install(TARGETS dsec-agent)
