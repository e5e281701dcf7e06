"""The `mlmetrics` command on a pseudo-terminal."""

import os
import re
import select
import struct

from tests.support import require, until
from tests.support.cli import start_cli

fcntl, termios = require("fcntl"), require("termios")


def plain(text):
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)


class OnTerminal:
    def __init__(self, *args, columns=80, rows=24, **env):
        self._near, self.far = os.openpty()
        self.resize(columns, rows)
        env = {
            "TERM": "xterm",
            "LC_ALL": "C.UTF-8",
            "NO_COLOR": "",
            "COLUMNS": "",
            "LINES": "",
            **env,
        }
        self.process = start_cli(*args, env=env, stdin=self.far, stdout=self.far, stderr=self.far)
        self.written = b""

    def resize(self, columns, rows):
        fcntl.ioctl(self.far, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def text(self):
        while select.select([self._near], [], [], 0)[0]:
            self.written += os.read(self._near, 65536)
        return self.written.decode(errors="replace").replace("\r\n", "\n")

    def frame(self, condition):
        """The lines of the latest whole screen, once they meet `condition`."""

        def latest():
            frames = re.findall(r"\x1b\[H(.*?)\x1b\[J", self.text(), re.DOTALL)
            return frames and condition(plain(frames[-1])) and plain(frames[-1]).split("\n")

        return until(latest)

    def type(self, keys):
        os.write(self._near, keys.encode())

    def echoes(self):
        return bool(termios.tcgetattr(self.far)[3] & termios.ECHO)

    def end(self, status=0):
        until(lambda: self.text() is not None and self.process.poll() is not None)
        assert self.process.returncode == status, self.text()
        return self.text()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.process.kill()
        self.process.wait()
        os.close(self._near)
        os.close(self.far)


def shown(*args, **options):
    with OnTerminal(*args, **options) as terminal:
        return terminal.end()
