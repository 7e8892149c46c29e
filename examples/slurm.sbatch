#!/bin/sh
# Trains on two machines of four GPUs each. Submit it from a folder that they share, with the
# arguments of `mlpc train`:
#
#     sbatch slurm.sbatch images.npy --labels labels.npy --batch 16384 --out run
#     sbatch --nodes=1 slurm.sbatch --resume run
#
# Two minutes before its time is up, the run saves a checkpoint and stops.
#SBATCH --job-name=mlpc
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=1:00:00
#SBATCH --signal=TERM@120

# Each task sees all its machine's GPUs, so that NCCL can join them directly, and picks its own.
# `srun --mpi=list` shows the ways to start MPI. Open MPI needs pmix.
srun --mpi=pmix --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" mlpc train "$@"
