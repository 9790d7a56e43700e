dsec_library(dsec_oci_login json.c login.c login_helper.c reference.c)
target_link_libraries(dsec_oci_login PUBLIC dsec_base PRIVATE PkgConfig::JANSSON)
