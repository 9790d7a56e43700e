pkg_check_modules(URING REQUIRED IMPORTED_TARGET GLOBAL liburing)

dsec_library(dsec_store dir.c posix.c readers.c store.c thread.c uring.c)
target_link_libraries(dsec_store PUBLIC dsec_base Threads::Threads PRIVATE PkgConfig::URING)
