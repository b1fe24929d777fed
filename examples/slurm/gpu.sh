#!/bin/bash
# Training on two GPUs, with the rendezvous that PyTorch's guides teach.
#SBATCH --job-name=train
#SBATCH --partition=gpu
#SBATCH --qos=normal
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=2
#SBATCH --cpus-per-task=2
#SBATCH --gres=gpu:2
#SBATCH --mem=8G
#SBATCH --time=1-12
#SBATCH --output=train-%N-%u.out

export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export WORLD_SIZE=$((SLURM_NNODES * SLURM_NTASKS_PER_NODE))
echo "$SLURM_GPUS_ON_NODE GPUs and $SLURM_CPUS_ON_NODE CPUs"
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" bash -c '
    devices=(${CUDA_VISIBLE_DEVICES//,/ })
    echo "rank $SLURM_PROCID of $WORLD_SIZE meets at $MASTER_ADDR and sees ${#devices[@]}" > rank$SLURM_LOCALID.txt'
