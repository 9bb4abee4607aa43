#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=900M
#SBATCH --time=30
#SBATCH --open-mode=append
#SBATCH --no-kill

exec rebatch run --dir runs/ddp --global-batch 16 \
  --checkpoints 'runs/ddp/out/*.pt' --resume-flag=--resume \
  -- python train_ddp.py --out runs/ddp/out --batch '{micro_batch}' --accumulate '{accumulate}' '{resume}'
