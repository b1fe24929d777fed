#!/usr/bin/env bash
# An array that takes one line of a list each, two at a time.
#SBATCH --job-name count_words
#SBATCH --array=1-4%2
#SBATCH --time=00:10:00
#SBATCH --mem=1gb
#SBATCH --output=logs/%x_%A_%a.log

set -euo pipefail
sample=$(sed -n "${SLURM_ARRAY_TASK_ID}p" samples.txt)
scratch=$TMPDIR/count_words.$$.$SLURM_JOB_ID
mkdir "$scratch"
trap 'rm -r "$scratch"' EXIT

echo "Task $SLURM_ARRAY_TASK_ID of $SLURM_ARRAY_TASK_COUNT: $sample"
tr a-z A-Z <<<"$sample" > "$scratch/result"
mkdir -p results
cp "$scratch/result" "results/$sample.txt"
