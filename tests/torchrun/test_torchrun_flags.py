"""Random command lines mean to `rebatch torchrun` what they mean to torchrun's own parser."""

import os
import random

from calls import Workplace

VALUES = {
    "nproc-per-node": ["1", "2"],
    "nnodes": ["1", "1:1"],
    "max-restarts": ["0", "4", "x"],
    "role": ["a", "b=c", "d e"],
    "rdzv-id": ["one", "2"],
    "monitor-interval": ["5", ".5", "soon"],
    "start-method": ["fork", "clone"],
    "rdzv-conf": ["", "timeout=5,other=x"],
    "signals-to-handle": ["SIGTERM", "SIGINT,SIGUSR1"],
}
PIECES = ["$", "$$", "local_rank", "${local_rank}", "{", "}", "_", "x", "--role", "=", " ", "é"]
WORKER = """#!/bin/sh
IFS='|'
printf %s "$RANK|$WORLD_SIZE|$ROLE_NAME|$TORCHELASTIC_RUN_ID|$TORCHELASTIC_MAX_RESTARTS|\\
$TORCHELASTIC_SIGNALS_TO_HANDLE|$*
"
"""


def random_call(draw):
    words, variables = [], {}
    for name in draw.choices(list(VALUES), k=draw.randrange(5)):
        value = draw.choice(VALUES[name])
        flag = "--" + draw.choice([name, name.replace("-", "_")])
        flag = flag if draw.random() < 0.7 else flag[: draw.randrange(3, len(flag))]
        if draw.random() < 0.2 and value in VALUES[name][:1]:
            variables["PET_" + name.replace("-", "_").upper()] = value
        else:
            words += draw.choice([[flag, value], [f"{flag}={value}"]])
    words += ["--no-python", *draw.choice([[], ["--"]]), "./worker"]
    return words + ["".join(draw.choices(PIECES, k=draw.randrange(5))) for _ in range(3)], variables


def expected_output(words):
    from torch.distributed.elastic.utils import macros
    from torch.distributed.run import parse_args

    try:
        flags = parse_args(words)
    except SystemExit:
        return None
    shared = [
        flags.nproc_per_node,
        flags.role,
        flags.rdzv_id,
        str(flags.max_restarts),
        flags.signals_to_handle,
    ]
    return [
        "|".join([rank, *shared, *macros.substitute(flags.training_script_args, rank)])
        for rank in map(str, range(int(flags.nproc_per_node)))
    ]


def test_random_command_lines(tmp_path, monkeypatch):
    draw, accepted = random.Random(1), 0
    with Workplace(tmp_path) as place:
        place.write("worker", WORKER).chmod(0o755)
        for _ in range(150):
            words, variables = random_call(draw)
            with monkeypatch.context() as patch:
                patch.setattr(os, "environ", os.environ | variables)
                expected = expected_output(words)
            result = place.run(*words, status=None, **variables)
            outcome = (result.returncode, sorted(result.stdout.splitlines()))
            assert outcome == ((0, expected) if expected else (2, [])), (words, variables, result.stderr)
            accepted += expected is not None
    assert 50 < accepted < 140
