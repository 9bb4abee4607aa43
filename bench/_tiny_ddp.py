"""A plain data-parallel script that resumes from its own checkpoint, and notes each step for peers.py."""

import os
import time

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
optimizer = torch.optim.Adam(model.parameters())
if os.path.exists("checkpoint.pt"):
    state = torch.load("checkpoint.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
parallel = torch.nn.parallel.DistributedDataParallel(model)

while True:
    optimizer.zero_grad()
    parallel(torch.randn(16, 32)).square().mean().backward()
    optimizer.step()
    with open("steps", "a") as steps:
        print(os.environ["TORCHELASTIC_RESTART_COUNT"], dist.get_rank(), os.getpid(), time.time(), file=steps)
    if dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.new")
        os.replace("checkpoint.new", "checkpoint.pt")
    time.sleep(0.05)
