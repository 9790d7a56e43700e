# What needs no daemon, apart so that the unit tests can link it.
dsec_library(dsec_cli_text allocate.c quantity.c shell_syntax.c unicode.c)

add_executable(dsec
  main.c arguments.c command_reader.c common_flags.c help.c host_checks.c outcome.c output.c records.c relay.c signals.c
  table.c terminal.c
  verbs/attach.c verbs/cp.c verbs/create.c verbs/doctor.c verbs/exec.c verbs/execs.c verbs/extend.c verbs/image_import.c
  verbs/image_ls.c verbs/image_rm.c verbs/inspect.c verbs/kill.c verbs/ls.c verbs/nodes.c verbs/port.c verbs/run.c
  verbs/shell.c verbs/signal.c verbs/wait.c)
target_link_libraries(dsec PRIVATE dsec_cli_text dsec_sdk_static PkgConfig::JANSSON)
install(TARGETS dsec)
