dsec_library(dsec_layer_format chunk.c layer_file.c)
target_link_libraries(dsec_layer_format PUBLIC dsec_digest PRIVATE PkgConfig::ZSTD Threads::Threads)
