"""Values to compare with `Outcome.ending`: cause, blame and exit code."""

from harness.api import pb

TIMED_OUT = pb.EXEC_CAUSE_TIMEOUT, pb.BLAME_WORKLOAD, 124
OUT_OF_MEMORY = pb.EXEC_CAUSE_OUT_OF_MEMORY, pb.BLAME_WORKLOAD, 137
ENDED_BY_CALLER = pb.EXEC_CAUSE_SANDBOX_ENDED, pb.BLAME_CALLER, 125
ENDED_BY_PLATFORM = pb.EXEC_CAUSE_SANDBOX_ENDED, pb.BLAME_PLATFORM, 125


def exited(code):
    return pb.EXEC_CAUSE_EXITED, pb.BLAME_WORKLOAD, code


def signaled(number, blame=pb.BLAME_WORKLOAD):
    return pb.EXEC_CAUSE_SIGNALED, blame, 128 + number
