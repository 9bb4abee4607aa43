#!/bin/sh
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --mem=900M
#SBATCH --time=30
#SBATCH --open-mode=append
#SBATCH --no-kill

exec rebatch run --dir runs/hugging_face --global-batch 16 \
  --checkpoints 'runs/hugging_face/out/checkpoint-*' --resume-flag=--resume_from_checkpoint \
  -- python train_hugging_face.py --output_dir runs/hugging_face/out \
  --per_device_train_batch_size '{micro_batch}' --gradient_accumulation_steps '{accumulate}' \
  --per_device_eval_batch_size '{eval_batch}' '{resume}' \
  --save_steps 2 --num_train_epochs 1 --train_sampling_strategy sequential \
  --optim sgd --learning_rate 0.1 --use_cpu --ddp_backend gloo
