dsec_library(dsec_node
  command_rules.c creation.c keys.c lifecycle.c link.c node.c records.c recovery.c refill.c result.c sandbox.c
  spec.c start.c state_dir.c stop.c)
target_link_libraries(dsec_node PUBLIC dsec_backends dsec_proto PkgConfig::UV PRIVATE PkgConfig::SQLITE PkgConfig::CRYPTO)
