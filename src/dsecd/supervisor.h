/* Telling systemd that the daemon serves, as a unit with Type=notify must. See sd_notify(3). */
#pragma once

/* Before there are threads. It takes systemd's address out of the environment, so that no helper inherits it. */
void supervisor_init(void);
/* Does nothing without a supervisor. */
void supervisor_report_ready(void);
