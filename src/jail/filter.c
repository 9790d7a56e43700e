#include "jail/filter.h"

#include "base/memory.h"
#include "jail/programs.h"
#include "jail/rules.h"

#include <sys/socket.h>
#include <unistd.h>

/* Whatever is in none of these lists answers ENOSYS, which makes libc fall back as it would on an older kernel. */
static const char allowed[] =
    /* files */
    "access cachestat chdir chmod chown chown32 chroot close close_range copy_file_range creat dup dup2 dup3 faccessat "
    "faccessat2 fadvise64 fadvise64_64 fallocate fchdir fchmod fchmodat fchmodat2 fchown fchown32 fchownat fcntl "
    "fcntl64 fdatasync flock fstat fstat64 fstatat64 fstatfs fstatfs64 fsync ftruncate ftruncate64 futimesat getcwd "
    "getdents getdents64 ioctl lchown lchown32 link linkat _llseek lseek lstat lstat64 mkdir mkdirat mknod mknodat "
    "name_to_handle_at newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2 read "
    "readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile sendfile64 splice stat stat64 statfs "
    "statfs64 statx symlink symlinkat sync sync_file_range syncfs tee truncate truncate64 umask unlink unlinkat utime "
    "utimensat utimensat_time64 utimes vmsplice write writev fgetxattr flistxattr fremovexattr fsetxattr getxattr "
    "lgetxattr listxattr llistxattr lremovexattr lsetxattr removexattr setxattr "
    /* waiting */
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue "
    "futex_time64 futex_wait futex_waitv futex_wake inotify_add_watch inotify_init inotify_init1 inotify_rm_watch "
    "io_cancel io_destroy io_getevents io_pgetevents io_pgetevents_time64 io_setup io_submit _newselect poll ppoll "
    "ppoll_time64 pselect6 pselect6_time64 select "
    /* memory */
    "brk get_mempolicy madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall mmap mmap2 "
    "mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect remap_file_pages "
    /* processes */
    "arch_prctl execve execveat exit exit_group fork get_robust_list get_thread_area getcpu getpgid getpgrp getpid "
    "getppid getpriority getrlimit getrusage getsid gettid ioprio_get ioprio_set modify_ldt nice personality "
    "pidfd_open prctl prlimit64 process_vm_readv process_vm_writev ptrace rseq sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_rr_get_interval_time64 sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield "
    "set_robust_list set_thread_area set_tid_address setpgid setpriority setrlimit setsid ugetrlimit vfork wait4 "
    "waitid waitpid landlock_add_rule landlock_create_ruleset landlock_restrict_self "
    /* credentials */
    "capget capset getegid getegid32 geteuid geteuid32 getgid getgid32 getgroups getgroups32 getresgid getresgid32 "
    "getresuid getresuid32 getuid getuid32 setfsgid setfsgid32 setfsuid setfsuid32 setgid setgid32 setgroups "
    "setgroups32 setregid setregid32 setresgid setresgid32 setresuid setresuid32 setreuid setreuid32 setuid setuid32 "
    /* signals */
    "kill pause pidfd_send_signal restart_syscall rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo "
    "rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigtimedwait_time64 rt_tgsigqueueinfo sigaction sigaltstack signal "
    "signalfd signalfd4 sigprocmask sigreturn tgkill tkill "
    /* time, and facts about the system */
    "adjtimex alarm clock_adjtime clock_adjtime64 clock_getres clock_getres_time64 clock_gettime clock_gettime64 "
    "clock_nanosleep clock_nanosleep_time64 getitimer getrandom gettimeofday nanosleep setitimer sysinfo time "
    "timer_create timer_delete timer_getoverrun timer_gettime timer_gettime64 timer_settime timer_settime64 "
    "timerfd_create timerfd_gettime timerfd_gettime64 timerfd_settime timerfd_settime64 times uname "
    /* between processes */
    "mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedreceive_time64 mq_timedsend mq_timedsend_time64 mq_unlink "
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop semtimedop_time64 shmat shmctl shmdt shmget accept "
    "accept4 bind connect getpeername getsockname getsockopt listen recv recvfrom recvmmsg recvmmsg_time64 recvmsg "
    "send sendmmsg sendmsg sendto setsockopt shutdown";

/* Programs try these to see whether they can, and expect EPERM, as under Docker. */
static const char forbidden[] =
    "add_key fanotify_init io_uring_enter io_uring_register io_uring_setup kcmp keyctl mbind migrate_pages move_pages "
    "open_tree perf_event_open pidfd_getfd process_madvise quotactl request_key set_mempolicy setdomainname syslog "
    "userfaultfd vhangup";

/* Made once, so that each clone of the launcher only has to load it. */
static struct bpf listener_programs[2]; /* without and with the calls on affinity */
static uint64_t listener_key;

/* Others, AF_VSOCK above all, reach past the network namespace or load kernel modules. */
static const unsigned socket_families[] = {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET};

static void add_common_rules(struct rules *r) {
    rules_add(r, SCMP_ACT_ALLOW, allowed, NULL);
    rules_add(r, SCMP_ACT_ERRNO(EPERM), forbidden, NULL);
    rules_add(r, SCMP_ACT_NOTIFY, DANGEROUS_CALLS, NULL);
    /* The newest filter's listener hears a call, and can let it through. So no workload may have one. */
    rules_add(r, SCMP_ACT_ALLOW, "seccomp", &SCMP_A1(SCMP_CMP_MASKED_EQ, SECCOMP_FILTER_FLAG_NEW_LISTENER, 0));
    for (unsigned flag = 1; flag; flag <<= 1)
        if (flag & ANY_NAMESPACE) rules_add(r, SCMP_ACT_NOTIFY, "clone", &SCMP_A0(SCMP_CMP_MASKED_EQ, flag, flag));
    rules_add(r, SCMP_ACT_ALLOW, "clone", &SCMP_A0(SCMP_CMP_MASKED_EQ, ANY_NAMESPACE, 0));
}

static void add_native_rules(struct rules *r, uint64_t key, enum filter_kind kind) {
    if (kind == FILTER_WITH_PID_SETNS) rules_add(r, SCMP_ACT_ALLOW, "setns", &SCMP_A1(SCMP_CMP_EQ, CLONE_NEWPID));
    rules_add(r, SCMP_ACT_NOTIFY, "setns", kind == FILTER_PLAIN ? NULL : &SCMP_A1(SCMP_CMP_NE, CLONE_NEWPID));
    rules_add(r, SCMP_ACT_ALLOW, "mount seccomp sethostname unshare", &SCMP_A5(SCMP_CMP_EQ, key));
    rules_add(r, SCMP_ACT_NOTIFY, "mount unshare", &SCMP_A5(SCMP_CMP_NE, key));
    rules_add(r, SCMP_ACT_ERRNO(EPERM), "sethostname", &SCMP_A5(SCMP_CMP_NE, key));
    /* Its flags are in memory, where no filter can see them. On ENOSYS libc uses clone. */
    rules_add(r, SCMP_ACT_ALLOW, "clone3", &SCMP_A5(SCMP_CMP_EQ, key));
    for (size_t i = 0; i < COUNT_OF(socket_families); i++)
        rules_add(r, SCMP_ACT_ALLOW, "socket socketpair", &SCMP_A0(SCMP_CMP_EQ, socket_families[i]));
    rules_add(r, SCMP_ACT_NOTIFY, "socket", &SCMP_A0(SCMP_CMP_EQ, AF_VSOCK));
}

/* 32-bit x86 programs run too. They get no keyed call, since they would need only half of the key, and cannot make
 * sockets, since socketcall hides the family from the filter. */
static void add_32_bit_rules(struct rules *native) {
    if (seccomp_arch_native() != SCMP_ARCH_X86_64) return;
    struct rules r = rules_begin();
    if (r.code == 0) r.code = seccomp_arch_add(r.filter, SCMP_ARCH_X86);
    if (r.code == 0) r.code = seccomp_arch_remove(r.filter, SCMP_ARCH_NATIVE);
    add_common_rules(&r);
    rules_add(&r, SCMP_ACT_NOTIFY, "mount setns unshare", NULL);
    rules_add(&r, SCMP_ACT_ERRNO(EPERM), "sethostname", NULL);
    if (native->code == 0) native->code = r.code ? r.code : seccomp_merge(native->filter, r.filter);
}

static int load_allowlist(uint64_t key, enum filter_kind kind) {
    struct rules r = rules_begin();
    add_common_rules(&r);
    add_native_rules(&r, key, kind);
    add_32_bit_rules(&r);
    if (r.code == 0) r.code = seccomp_load(r.filter);
    /* libseccomp makes a listener unasked, and a process can have only one. */
    if (r.code == 0) close(seccomp_notify_fd(r.filter));
    seccomp_release(r.filter);
    errno = -r.code;
    return r.code;
}

int filter_load(uint64_t key, enum filter_kind kind, dsec_error *err) {
    struct bpf for_ioctls;
    program_for_ioctls(&for_ioctls);
    for (size_t i = 0; i < COUNT_OF(listener_programs); i++) program_for_listener(&listener_programs[i], key, kind, i);
    listener_key = key;
    if (bpf_install(&for_ioctls, 0, key) < 0 || load_allowlist(key, kind) < 0)
        return error_errno(err, "load the seccomp filter");
    return 0;
}

int filter_listen(int *out, bool hears_affinity, dsec_error *err) {
    /* Once a call is being answered, only a fatal signal interrupts it. */
    unsigned flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    int fd = bpf_install(&listener_programs[hears_affinity], flags, listener_key);
    if (fd < 0) return error_errno(err, "listen for refused system calls");
    *out = fd;
    return 0;
}
