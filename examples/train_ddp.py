"""Plain DistributedDataParallel. See docs/recipes.md."""

import argparse
import contextlib
import os
from pathlib import Path

import torch
import torch.distributed as dist
import toy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--resume")
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    model = toy.model().to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    first_epoch = step = 0
    if args.resume:
        # Without map_location, every rank would load it onto rank 0's GPU.
        state = torch.load(args.resume, map_location="cpu")
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first_epoch, step = state["epoch"] + 1, state["step"]
    ddp = DistributedDataParallel(model)

    for epoch in range(first_epoch, toy.EPOCHS):
        data = toy.sentences(epoch)
        sampler = DistributedSampler(data)
        sampler.set_epoch(epoch)
        loader = DataLoader(data, batch_size=args.batch, sampler=sampler, drop_last=True)
        # Whole global batches only, so that an epoch has the same steps at any micro-batch.
        passes = len(loader) // args.accumulate * args.accumulate
        for index, tokens in zip(range(1, passes + 1), loader, strict=False):
            ends_step = index % args.accumulate == 0
            with contextlib.nullcontext() if ends_step else ddp.no_sync():
                (toy.loss(ddp, tokens.to(device)) / args.accumulate).backward()
            if ends_step:
                optimizer.step()
                optimizer.zero_grad()
                step += 1
                if dist.get_rank() == 0:
                    print(f"epoch {epoch} step {step}")

        if dist.get_rank() == 0:
            args.out.mkdir(parents=True, exist_ok=True)
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save(state | {"epoch": epoch, "step": step}, args.out / "unfinished")
            (args.out / "unfinished").rename(args.out / f"epoch-{epoch}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
