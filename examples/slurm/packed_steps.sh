#!/bin/bash
# Four steps share two CPUs, so each waits for its turn.
#SBATCH --job-name=packed
#SBATCH --ntasks=2
#SBATCH --mem-per-cpu=100M
#SBATCH --time=0:15:00
#SBATCH --output=/dev/null

mkdir busy
for part in a b c d; do
    srun --exclusive -N1 -n1 -c1 bash -c "
        touch busy/$part; sleep 0.3
        [ \$(ls busy | wc -l) -le 2 ] && echo '$part had a CPU to itself' > part_$part.txt
        rm busy/$part" &
done
wait
cat part_?.txt > all_parts.txt
