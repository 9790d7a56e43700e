dsec_library(dsec_pager_session helper.c session.c)
target_link_libraries(dsec_pager_session PUBLIC dsec_base)

dsec_library(dsec_pager_parts blob_links.c cache.c cache_index.c issuer.c prefetch_list.c readahead.c spans.c
             turns.c volume_file.c)
target_link_libraries(dsec_pager_parts PUBLIC dsec_layer_format Threads::Threads PRIVATE PkgConfig::ZSTD)

add_executable(dsec-keeper keeper.c)
target_link_libraries(dsec-keeper PRIVATE dsec_pager_session)

pkg_check_modules(FUSE REQUIRED IMPORTED_TARGET fuse3)
add_executable(dsec-pager blobs.c device.c engine.c fetches.c lists.c main.c pieces.c prefetch.c reads.c volumes.c)
target_link_libraries(dsec-pager PRIVATE dsec_pager_parts dsec_pager_session dsec_store PkgConfig::FUSE)

dsec_library(dsec_pager holder.c overdue.c pager.c)
target_link_libraries(dsec_pager PUBLIC dsec_digest PRIVATE dsec_pager_parts dsec_pager_session)
add_dependencies(dsec_pager dsec-keeper dsec-pager)
