#pragma once

/* A verb that runs a command exits with that command's status, so all its own failures are STATUS_PLATFORM. */
enum { STATUS_FAILED = 1, STATUS_USAGE = 2, STATUS_PLATFORM = 125 };
