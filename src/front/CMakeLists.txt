# What needs no node, apart so that the unit tests can link it.
dsec_library(dsec_front_input input.c keyboard.c)
target_link_libraries(dsec_front_input PUBLIC dsec_backends dsec_proto)

dsec_library(dsec_front
  answers.c browsing.c builds.c calls.c calls_batch.c calls_job.c calls_service.c calls_stint.c changes.c
  changes_diff.c claims.c create_local.c creates.c creates_batches.c creates_discards.c errand.c evacuation.c
  exec_control.c exec_keyed.c exec_messages.c exec_relay.c exec_stream.c file_messages.c front.c gate.c grading.c
  image_import.c image_job.c image_messages.c image_upkeep.c images.c job_rights.c jobs.c journals.c killing.c
  killing_cluster.c listing.c machine_snapshot.c machine_streams.c machines.c moves.c networks.c nodes.c ports.c
  projects.c projects_job.c projects_remove.c relay.c restoration.c routing.c sandboxes.c standing.c start.c
  start_vetting.c stored_catalog.c tokens.c transfers.c uploads.c vigil.c)
target_link_libraries(dsec_front PUBLIC dsec_calls dsec_claims dsec_front_input dsec_gossip dsec_iam dsec_node dsec_quota
                      dsec_journal dsec_rpc_peers dsec_rpc_server dsec_workflow)
