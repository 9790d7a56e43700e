dsec_library(dsec_node
  command_rules.c creation.c image_command.c keys.c lifecycle.c link.c node.c overdue.c records.c recovery.c refill.c
  result.c sandbox.c spec.c stacking.c start.c state_dir.c stop.c)
target_link_libraries(dsec_node PUBLIC dsec_backends dsec_proto PkgConfig::UV PRIVATE PkgConfig::SQLITE PkgConfig::CRYPTO)
