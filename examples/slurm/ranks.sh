#!/bin/sh
# One program, started once for each task by srun.
#SBATCH --ntasks=3 --time=10 --mem-per-cpu=100
#SBATCH --output=ranks.txt

srun --label printenv SLURM_PROCID | sort
echo "shared input" | srun cat
srun -o 'rank-%2t.step%s.txt' sh -c 'echo "$SLURM_PROCID of $SLURM_NTASKS"'
srun sh -c 'exit $SLURM_PROCID' 2>/dev/null
echo "the worst exit code was $?"
