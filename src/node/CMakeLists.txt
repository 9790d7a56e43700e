dsec_library(dsec_node
  activity.c admission.c arrival.c boots.c catch_up.c changes.c channel.c command_rules.c cordon.c creation.c
  departure.c departure_container.c departure_machine.c disk_limits.c disk_room.c exec_result.c fork.c freezer.c
  freezer_phases.c gauges.c governing.c grader.c grants.c groups.c image_command.c image_notes.c incident_table.c
  incidents.c job_members.c job_orders.c job_routes.c keys.c lanes.c lifecycle.c lifetime.c link.c machine.c
  machine_link.c machine_phases.c machine_streams.c machine_time.c machine_vetting.c machine_watch.c machines.c
  net_news.c network.c network_blame.c network_changes.c network_spec.c node.c origin.c outages.c outbox.c overdue.c
  pauses.c pausing.c places.c reading.c reading_guest.c records.c recovery.c refill.c refusals.c result.c sandbox.c
  sandbox_link.c shadows.c spec.c stacking.c stall_log.c start.c state_dir.c step.c stop.c stored.c stored_jobs.c
  tenancy.c ticket.c watchdog.c wishes.c worker.c)
target_link_libraries(dsec_node
  PUBLIC dsec_backends dsec_devices dsec_jobs dsec_net dsec_placement dsec_proto dsec_quota PkgConfig::UV
  PRIVATE dsec_layer dsec_parcel PkgConfig::SQLITE PkgConfig::CRYPTO)
