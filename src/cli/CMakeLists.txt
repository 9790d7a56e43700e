# What needs no daemon, apart so that the unit tests can link it.
dsec_library(dsec_cli_text allocate.c host_name.c port_list.c progress_text.c pull_list.c shell_syntax.c
             unicode.c)
target_link_libraries(dsec_cli_text PUBLIC dsec_base)

dsec_library(dsec_cli
  arguments.c batch.c building.c call_files.c call_report.c certificates.c command_reader.c common_flags.c complete.c
  density_checks.c help.c host_checks.c inputs.c job_selection.c journal_parse.c journal_print.c limit_checks.c load.c
  logins.c network_checks.c outcome.c output.c program.c progress.c pulls.c records.c relay.c signals.c status.c
  switching.c table.c terminal.c vm_checks.c)
# Not dsec_oci: loading libcurl would slow every start. gRPC needs libcrypto in any case.
target_link_libraries(dsec_cli PUBLIC dsec_base dsec_cli_text dsec_oci_login dsec_sdk_static PkgConfig::CRYPTO
  PkgConfig::JANSSON PkgConfig::ZLIB m)

add_executable(dsec main.c
  verbs/attach.c verbs/bench.c verbs/call.c verbs/changes.c verbs/cluster_init.c verbs/console.c verbs/cp.c
  verbs/create.c verbs/doctor.c verbs/exec.c verbs/execs.c verbs/extend.c verbs/fork.c verbs/grade.c
  verbs/image_build.c verbs/image_gc.c verbs/image_import.c verbs/image_inspect.c verbs/image_ls.c verbs/image_pull.c
  verbs/image_rm.c verbs/image_verify.c verbs/inspect.c verbs/job.c verbs/journal.c verbs/key.c verbs/kill.c
  verbs/languages.c verbs/ls.c verbs/mouse.c verbs/nodes.c verbs/pause.c verbs/port.c verbs/project.c verbs/publish.c
  verbs/resume.c verbs/rules.c verbs/run.c verbs/screenshot.c verbs/shell.c verbs/signal.c verbs/snapshot.c
  verbs/stored.c verbs/token.c verbs/top.c verbs/type.c verbs/wait.c)
add_executable(dsec-docker
  docker/exec.c docker/format.c docker/images.c docker/listing.c docker/lookup.c docker/main.c docker/run.c docker/stop.c)

include(${PROJECT_SOURCE_DIR}/cmake/static-grpc.cmake)
foreach(program dsec dsec-docker)
  if(NOT DSEC_SANITIZE)
    dsec_link_grpc_statically(${program})
  endif()
  target_link_libraries(${program} PRIVATE dsec_cli dsec_docker_model)
endforeach()
