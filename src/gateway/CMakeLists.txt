pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

dsec_library(dsec_gateway
  code_reply.c code_request.c exchange.c fields.c gateway.c http_form.c http_request.c http_room.c http_server.c
  http_stream.c json_write.c metrics.c run_code.c dashboard/journal.c dashboard/message_json.c dashboard/routes.c
  dashboard/views.c e2b/access.c e2b/build_plan.c e2b/builds.c e2b/connect.c e2b/contents.c e2b/descriptions.c
  e2b/entries.c e2b/network.c e2b/ports.c e2b/processes.c e2b/routes.c e2b/sandboxes.c e2b/templates.c e2b/watches.c
  engine/containers.c engine/execs.c engine/images.c engine/lookup.c engine/routes.c)
target_link_libraries(dsec_gateway PUBLIC dsec_front PkgConfig::JANSSON
  PRIVATE dsec_docker_model dsec_oci_login ${HTTP_PARSER} PkgConfig::CRYPTO PkgConfig::MICROHTTPD PkgConfig::ZLIB)
foreach(file index.html style.css api.js charts.js dom.js main.js nodes.js sandbox.js sandboxes.js)
  dsec_embed(dsec_gateway dashboard/page/${file})
endforeach()
