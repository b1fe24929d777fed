#!/bin/bash
# The first script of most guides: one core, and the default output file.
#SBATCH --job-name=serial_job      # a name for the queue
#SBATCH --account=bio-lab          # who pays
#SBATCH --ntasks=1                 # one task
#SBATCH --mem=4000                 # megabytes
#SBATCH --time=30                  # minutes
#SBATCH --mail-type=END,FAIL
#SBATCH --mail-user=someone@example.org

cd "$SLURM_SUBMIT_DIR"
echo "Job $SLURM_JOB_NAME runs on $(hostname -s), listed as $SLURM_JOB_NODELIST"
echo "It has $SLURM_MEM_PER_NODE MB for $SLURM_NTASKS task, charged to $SLURM_JOB_ACCOUNT" >&2
seq 1 1000 | awk '{sum += $1} END {print sum}' > sum.txt
echo "Braces stay as typed: {index} {item} {{output}}"
