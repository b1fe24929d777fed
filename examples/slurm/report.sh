#!/bin/bash
# The end of a pipeline. It is submitted with --dependency=afterany:ID, and itself exits with an error.
#SBATCH --job-name=report
#SBATCH --dependency=singleton
#SBATCH --time=2:30
#SBATCH --mem=100M
#SBATCH --output=report_%%_%6j.txt

echo "Report for $PROJECT, which the submitter's environment names"
cat sum.txt
ls missing.txt || exit 3
