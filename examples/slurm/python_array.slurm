#!/usr/bin/env python3
# A script need not be shell. This one reruns chosen indexes, and takes arguments.
#SBATCH --job-name="prime counts"
#SBATCH --array=2,5,7-8
#SBATCH --cpus-per-task=2
#SBATCH --time=1-00:00:00

import os
import sys

index = int(os.environ["SLURM_ARRAY_TASK_ID"])
limit = index * int(sys.argv[1])
primes = [n for n in range(2, limit) if all(n % d for d in range(2, n))]
print(f"{os.environ['SLURM_JOB_NAME']} for {sys.argv[2]}: {len(primes)} below {limit}")
print(f"{index} had {os.environ['SLURM_CPUS_PER_TASK']} CPUs")
