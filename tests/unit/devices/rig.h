/* A node's devices, read from the directories "etc" and "run" in a case's scratch directory. */
#pragma once

#include "base/memory.h"
#include "devices/devices.h"
#include "unit/base/support.h"

extern struct devices *devices;
extern dsec_error err;

#define devices_test(function) cmocka_unit_test_setup_teardown(function, rig_enter, rig_leave)
int rig_enter(void **state);
int rig_leave(void **state);

/* Closes any that are open, as a restart would. */
void rig_open(void);

/* Parses "gpu*2 mig~": '*' gives a count, and '~' shares. They are good until the next call. */
struct device_wants wants_of(const char *text);
/* Must succeed. */
struct device_grant *take(const char *wants);
int try_to_take(const char *wants);
