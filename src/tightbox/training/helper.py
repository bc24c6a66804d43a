"""The program that `--devices` starts for each device but the first."""

import os
import pickle
import sys
import threading
from pathlib import Path

from tightbox.errors import TightboxError
from tightbox.training.distributed import LostProcessError, meet
from tightbox.training.run import take_part


def main(meeting: Path, rank: int, size: int) -> None:
    job = pickle.load(sys.stdin.buffer)  # a pipe from the process that started this one
    threading.Thread(target=_end_with_leader, args=[os.dup(sys.stdin.fileno())], daemon=True).start()
    try:
        with meet(meeting, job.options.device, rank, size) as team:
            try:
                take_part(job, team)
            except (TightboxError, OSError) as error:
                # Written before leaving the team, so that it is there when the leader notices.
                (meeting / f"{rank}.error").write_text(str(error), encoding="utf-8")
    except (LostProcessError, KeyboardInterrupt):
        pass  # the leader tells the user


def _end_with_leader(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
