dsec_library(dsec_layer_format chunk.c layer_file.c)
target_link_libraries(dsec_layer_format PUBLIC dsec_digest PRIVATE PkgConfig::ZSTD Threads::Threads)

pkg_check_modules(ARCHIVE REQUIRED IMPORTED_TARGET GLOBAL libarchive)
pkg_check_modules(ZLIB REQUIRED IMPORTED_TARGET GLOBAL zlib)
find_package(BZip2 REQUIRED)
find_package(LibLZMA REQUIRED)
dsec_library(dsec_layer blob.c codecs.c decompress.c erofs_read.c erofs_write.c file_tree.c layer_build.c paths.c spool.c
             tar_entry.c unpack.c xattrs.c
             change_choice.c change_copy.c change_plan.c change_scan.c change_set.c change_tar.c change_view.c
             change_wire.c sieve.c)
target_link_libraries(dsec_layer PUBLIC dsec_layer_format PRIVATE PkgConfig::ARCHIVE PkgConfig::ZLIB PkgConfig::ZSTD BZip2::BZip2 LibLZMA::LibLZMA
                      Threads::Threads)
