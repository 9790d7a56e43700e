/* Whether this machine can run virtual machines too. Containers need none of it, so a lack is only VERDICT_INFO. */
#pragma once

#include "cli/host_checks.h"

struct finding check_tun(void);
struct finding check_qemu(void);
struct finding check_guest_kernel(void);
struct finding check_mke2fs(void);
struct finding check_ovmf(void);
struct finding check_kvm(void);
