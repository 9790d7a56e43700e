pkg_check_modules(IMAGE_DEPS REQUIRED IMPORTED_TARGET GLOBAL libarchive libcrypto jansson zlib)

dsec_library(dsec_image catalog.c decompress.c digest.c erofs_build.c erofs_mount.c images.c import.c manifest.c
             mounts.c room.c staged_tree.c unpack.c)
target_link_libraries(dsec_image PUBLIC dsec_base PRIVATE PkgConfig::IMAGE_DEPS Threads::Threads)
