#!/bin/bash
# A parameter sweep in which each task takes a chunk, and files are numbered with zeros.
#SBATCH -a 0-20:10
#SBATCH --time 5:00
#SBATCH -o "sweep %3a.out"
#SBATCH --error=sweep-%3a.err

rates=(0.1 0.01 0.001)
first=$SLURM_ARRAY_TASK_ID
last=$((first + SLURM_ARRAY_TASK_STEP - 1))
echo "seeds $first to $last of $SLURM_ARRAY_TASK_MIN..$SLURM_ARRAY_TASK_MAX at rate ${rates[first / 10]}"
if ((first == SLURM_ARRAY_TASK_MAX)); then echo "the last chunk" >&2; fi
