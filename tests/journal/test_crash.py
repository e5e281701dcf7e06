import random
import signal
import struct
import time
from pathlib import Path

import pytest

import mlmetrics
from tests.support import pairs, start_script, wait_for

# After each log() returns, its thread notes the step in a mapped file, which outlives the kill.
SCRIPT = """
    import itertools, mmap, struct, threading, mlmetrics
    with open("returned", "w+b") as file:
        file.truncate(32)
        returned = mmap.mmap(file.fileno(), 32)

    def work(number):
        for step in itertools.count(1):
            if number == 0:
                mlmetrics.log_many({"t0": step / 7, "twin": step / 7}, step)
            else:
                mlmetrics.log(f"t{number}", step / 7, step)
            returned[8 * number : 8 * number + 8] = struct.pack("q", step)
            if step == 1:
                together.wait()

    together = threading.Barrier(5)
    mlmetrics.init("job", "r")
    for number in range(4):
        threading.Thread(target=work, args=(number,)).start()
    together.wait()
    print("ready", flush=True)
"""


@pytest.mark.parametrize("seed", range(8))
def test_kill_9_loses_no_point_and_invents_none(seed):
    process = start_script(SCRIPT)
    assert process.stdout.readline() == "ready\n"
    time.sleep(random.Random(seed).uniform(0.02, 0.4))  # The random moment itself.
    process.kill()
    wait_for(process, status=-signal.SIGKILL)
    view = mlmetrics.read().run("r")
    histories = view.histories()
    assert view.state == "lost"
    assert histories["t0"] == histories["twin"]
    for number, returned in enumerate(struct.unpack("4q", Path("returned").read_bytes())):
        history = histories[f"t{number}"]
        assert len(history) - returned in (0, 1)
        assert pairs(history) == [(step, step / 7) for step in range(1, len(history) + 1)]
        assert view.metrics[f"t{number}"].count == len(history)

    with mlmetrics.init("job", "r"):
        mlmetrics.log("t1", 0.0)
    resumed = mlmetrics.read().run("r")
    assert (resumed.state, resumed.metrics["t1"].step) == ("finished", len(histories["t1"]) + 1)
    points = sum(map(len, histories.values()))
    assert sum(p.stat().st_size for p in Path().rglob("*.journal")) < 32 * points + 4096
