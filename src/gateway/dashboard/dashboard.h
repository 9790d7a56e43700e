/* The dashboard: its page, which holds no data, and the JSON that the page asks for with a token. That JSON is for the
 * page alone, and changes with it. */
#pragma once

#include "gateway/exchange.h"

/* NULL if the path is not the dashboard's. Without a method, any will do. */
const struct route *dashboard_route(const char *method, const char *path);
