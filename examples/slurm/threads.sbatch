#!/bin/bash -l
# A threaded program, in short options, with errors in a file of their own.
#SBATCH -J omp
#SBATCH -p short
#SBATCH -N 1 -n 1
#SBATCH -c4
#SBATCH -t 0-02:00
#SBATCH --mem-per-cpu=500M
#SBATCH -o %x.%j.out
#SBATCH -e %x.%j.err
##SBATCH --exclusive

export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}
echo "$OMP_NUM_THREADS threads of $SLURM_MEM_PER_CPU MB each in $SLURM_JOB_PARTITION"
echo "a warning" >&2
seq 1 8 | xargs -P "$OMP_NUM_THREADS" -I{} sh -c 'echo $(({} * {})) > square_{}.txt'
