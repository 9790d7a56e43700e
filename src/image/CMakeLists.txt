dsec_library(dsec_image erofs_mount.c)
target_link_libraries(dsec_image PUBLIC dsec_digest)
