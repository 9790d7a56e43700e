"""A pseudo-terminal for the CLI to run on."""

import fcntl
import os
import select
import struct
import termios

from harness.settings import scaled


class Terminal:
    """From the side of the person at it. `options` are for Popen."""

    def __init__(self):
        self.master, self.slave = os.openpty()
        self.resize(31, 101)
        self.seen = b""
        self.options = dict.fromkeys(("stdin", "stdout", "stderr"), self.slave)
        self.options |= {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self.master)
        os.close(self.slave)

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys)

    def expect(self, text):
        while text not in self.seen:
            assert select.select([self.master], [], [], scaled(60))[0], f"no {text!r} in {self.seen[-1000:]!r}"
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text)[2]
