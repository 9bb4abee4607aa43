#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=900M
#SBATCH --time=30
#SBATCH --open-mode=append
#SBATCH --no-kill

exec rebatch run --dir runs/lightning --global-batch 16 \
  --checkpoints 'runs/lightning/out/*.ckpt' --resume-flag=--ckpt_path \
  -- python train_lightning.py --out runs/lightning/out --nodes '{nodes}' \
  --batch '{micro_batch}' --accumulate '{accumulate}' '{resume}'
