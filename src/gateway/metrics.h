/* GET /metrics: this daemon's own figures, in Prometheus's text format. docs/monitoring.md lists them. */
#pragma once

#include "gateway/http.h"

void metrics_handle(struct http_request *request, void *gateway);
