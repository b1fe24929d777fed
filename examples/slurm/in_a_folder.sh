#!/bin/bash

# Another working folder, standard input from a file, a log that grows, and chosen variables.

#SBATCH --chdir=logs
#SBATCH --input=../samples.txt
#SBATCH --output=history.log --open-mode=append
#SBATCH --export=GENOME=hg38,PROJECT
#SBATCH --no-requeue
#SBATCH --job=first_name
#SBATCH --job-name='second name'

echo "$SLURM_JOB_NAME in $(basename "$PWD"): $GENOME for $PROJECT, and ${UNLISTED:-nothing else}"
#SBATCH --output=too-late.log
sort -r | tee "$SLURM_SUBMIT_DIR/sorted.txt" | wc -l
