#!/bin/bash
# The DNS recipe on 16 GPUs, for those who write their own batch scripts; `rebatch submit` writes one like it.
# Without the plugin, ask with --gpus-per-node=8.
#SBATCH --job-name=dns64
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --mem=96G
#SBATCH --time=24:00:00
#SBATCH --rebatch-gpus=8
#SBATCH --no-kill

exec rebatch run configs/demucs-dns-16gpu.toml
