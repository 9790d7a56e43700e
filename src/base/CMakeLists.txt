set(sources buffer.c clock.c error.c fd.c file.c frame.c job_name.c log.c memory.c path.c pattern.c process.c quantity.c random.c remove.c room.c text.c tree_reader.c tree_writer.c)
dsec_library(dsec_base ${sources})

dsec_library(dsec_base_bare ${sources})
set_target_properties(dsec_base_bare PROPERTIES DSEC_BARE ON)

pkg_check_modules(CRYPTO REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
dsec_library(dsec_digest digest.c)
target_link_libraries(dsec_digest PUBLIC dsec_base PRIVATE PkgConfig::CRYPTO)

pkg_check_modules(INIH REQUIRED IMPORTED_TARGET GLOBAL inih)
dsec_library(dsec_ini ini_file.c)
target_link_libraries(dsec_ini PUBLIC dsec_base PRIVATE PkgConfig::INIH)
