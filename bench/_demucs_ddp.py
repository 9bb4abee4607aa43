"""The reference Demucs under DDP. It resumes from its own checkpoint, and notes each step."""

import os
import sys
import time

import torch
import torch.distributed as dist
from denoiser.demucs import Demucs

samples = int(sys.argv[1])
dist.init_process_group("gloo")
model = Demucs(hidden=64)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=True)
if os.path.exists("checkpoint.pt"):
    state = torch.load("checkpoint.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    del state
parallel = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)

while True:
    optimizer.zero_grad()
    clean = torch.randn(1, 1, samples)
    torch.nn.functional.l1_loss(parallel(clean + torch.randn_like(clean)), clean).backward()
    optimizer.step()
    if dist.get_rank() == 0 and not os.path.exists("checkpoint.pt"):
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")
    with open("steps", "a") as steps:
        print(os.environ["TORCHELASTIC_RESTART_COUNT"], dist.get_rank(), os.getpid(), time.time(), file=steps)
