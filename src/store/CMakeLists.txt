pkg_check_modules(EXPAT REQUIRED IMPORTED_TARGET GLOBAL expat)
pkg_check_modules(URING REQUIRED IMPORTED_TARGET GLOBAL liburing)

dsec_library(dsec_store dir.c files.c readers.c s3.c s3_request.c s3_settings.c s3_sign.c s3_xml.c store.c thread.c
             threefs.c transfers.c uring.c usrbio.c)
target_link_libraries(dsec_store PUBLIC dsec_base Threads::Threads
                      PRIVATE dsec_digest PkgConfig::CRYPTO PkgConfig::CURL PkgConfig::EXPAT PkgConfig::URING ${CMAKE_DL_LIBS})
