"""A pseudo-terminal for the CLI to run on."""

import fcntl
import os
import struct
import termios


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
            self.seen += os.read(self.master, 4096)
        self.seen = self.seen.partition(text)[2]
