"""`python -m tests.fuzz SECONDS [TARGET ...]` gives each target that long under atheris.

The inputs that reach new code are kept in .venv/corpus/TARGET, and one that fails is saved as
.venv/corpus/TARGET-crash-HASH, or -timeout or -oom. `python -m tests.fuzz FILE` runs that again.
"""

import logging
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mlmetrics"]):
    # What is imported lazily must be imported here, to be instrumented.
    import mlmetrics.readers._directory
    import mlmetrics.readers._events
    import mlmetrics.readers._tables  # noqa: F401
    from tests.fuzz.targets import TARGETS

CORPUS = Path(__file__).resolve().parents[2] / ".venv/corpus"


class FailOnError(logging.Handler):
    """The package logs an ERROR where it has kept a bug of its own from the caller."""

    def emit(self, record):
        assert record.levelno < logging.ERROR, self.format(record)


def fuzz(name, seconds):
    function, seeds = TARGETS[name]
    (CORPUS / name).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds):
        (CORPUS / name / f"seed-{number}").write_bytes(seed)
    logging.getLogger("mlmetrics").addHandler(FailOnError())
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=4096"]
    output = [f"-artifact_prefix={CORPUS / name}-", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(CORPUS / name), *limits, *output], function)
    atheris.Fuzz()


def main(first, *names):
    with tempfile.TemporaryDirectory() as scratch:
        if not first.isdecimal():
            data = Path(first).read_bytes()
            os.chdir(scratch)
            return TARGETS[Path(first).name.partition("-")[0]][0](data)
        # libFuzzer ends the process, so each target has its own.
        failed = []
        for name in names or TARGETS:
            print(f"== {name}", flush=True)
            code = f"from tests.fuzz.__main__ import fuzz; fuzz({name!r}, {first})"
            env = {**os.environ, "PYTHONPATH": str(CORPUS.parents[1])}
            if subprocess.run([sys.executable, "-c", code], cwd=scratch, env=env).returncode:
                failed.append(name)
        return f"These failed: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
