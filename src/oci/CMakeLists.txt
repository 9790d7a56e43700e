dsec_library(dsec_oci_login json.c login.c login_helper.c reference.c)
target_link_libraries(dsec_oci_login PUBLIC dsec_base PRIVATE PkgConfig::JANSSON)

dsec_library(dsec_oci auth.c challenge.c choice.c config.c download.c endpoint.c files.c hosts.c http.c message.c
             platform.c refusal.c registry.c resolve.c retry.c route.c)
target_link_libraries(dsec_oci PUBLIC dsec_oci_login dsec_digest
                      PRIVATE PkgConfig::CURL PkgConfig::JANSSON PkgConfig::CRYPTO Threads::Threads)
