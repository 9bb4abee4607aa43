"""PyTorch Lightning. See docs/recipes.md."""

import argparse
import os

import lightning
import torch
import toy
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader


class Module(lightning.LightningModule):  # type: ignore[misc]
    # No save_hyperparameters() for the batch size: a checkpoint must not bring the old one back.
    def __init__(self, batch: int) -> None:
        super().__init__()
        self.batch = batch
        self.model = toy.model()

    def train_dataloader(self) -> DataLoader:
        return DataLoader(toy.sentences(self.current_epoch), batch_size=self.batch, shuffle=True)

    def training_step(self, tokens: torch.Tensor) -> torch.Tensor:
        return toy.loss(self.model, tokens)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


def main() -> None:
    parser = argparse.ArgumentParser()
    for name in ("--batch", "--accumulate", "--nodes"):
        parser.add_argument(name, type=int, default=1)
    parser.add_argument("--out", required=True)
    parser.add_argument("--ckpt_path")
    args = parser.parse_args()

    trainer = lightning.Trainer(
        strategy="ddp",
        num_nodes=args.nodes,
        devices=int(os.environ["LOCAL_WORLD_SIZE"]),
        accumulate_grad_batches=args.accumulate,
        max_epochs=toy.EPOCHS,
        reload_dataloaders_every_n_epochs=1,
        # At the ends of epochs: within one, Lightning counts its position in micro-batches.
        callbacks=[ModelCheckpoint(args.out, save_top_k=-1)],
        logger=False,
    )
    trainer.fit(Module(args.batch), ckpt_path=args.ckpt_path)


if __name__ == "__main__":
    main()
