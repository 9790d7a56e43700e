dsec_library(dsec_qemu calls.c command.c console.c driver.c input.c pages.c ports.c process.c qmp.c ram.c saved.c
             screen.c shared_memory.c status.c)
target_link_libraries(dsec_qemu PUBLIC dsec_backends dsec_cell PkgConfig::JANSSON PRIVATE PkgConfig::CRYPTO)
