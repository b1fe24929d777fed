#!/usr/bin/env bash
# srun, scontrol and scancel for a batch script, whose whole allocation is on this node.
# Slurm's own would take the script's job id for one of theirs.

set +eu
name=${0##*/}
fail() {
    printf '%s: error: %s\n' "$name" "$1" >&2
    exit 1
}

if [[ $name == scontrol && $1 == show && $2 == hostname* ]]; then
    hosts=${3:-$SLURM_JOB_NODELIST}
    [[ $hosts != *[* ]] || fail "ranges of hosts are not supported under Fairgrant"
    printf '%s\n' "${hosts//,/$'\n'}"
    exit
fi
[[ $name == srun ]] || fail "this job is Fairgrant's, not Slurm's; use the fairgrant command"

flags=" contiguous disable-status exact exclusive external-launcher hold immediate kill-on-bad-exit label
    multi-prog nice no-allocate no-kill overcommit overlap oversubscribe preserve-env propagate pty quiet
    quit-on-interrupt resv-ports spread-job unbuffered use-min-nodes verbose version x11 bcast compress send-libs "
flags=${flags//$'\n'/ }
tasks= per_node= cpus=${SRUN_CPUS_PER_TASK:-$SLURM_CPUS_PER_TASK} gpus= gpus_per_task=$SLURM_GPUS_PER_TASK
output= error= input= append= label= shares= stops= mpi=

take() {
    case $1 in
        n | ntasks) tasks=$2 ;;
        ntasks-per-node | tasks-per-node) per_node=$2 ;;
        c | cpus-per-task) cpus=$2 ;;
        G | gpus | gpus-per-node) gpus=${2##*:} ;;
        gres) case $2 in none) gpus=0 ;; gpu*:[0-9] | gpu*:[0-9][0-9]) gpus=${2##*:} ;; gpu*) gpus=1 ;; esac ;;
        gpus-per-task) gpus_per_task=$2 ;;
        o | output) output=$2 ;;
        e | error) error=$2 ;;
        i | input) input=$2 ;;
        open-mode) [[ $2 == [aA]* ]] && append=1 ;;
        D | chdir) cd -- "$2" || exit 1 ;;
        l | label) label=1 ;;
        O | overcommit | overlap | s | oversubscribe) shares=1 ;;
        K | kill-on-bad-exit) [[ $2 == 0 ]] || stops=1 ;;
        mpi) mpi=$2 ;;
        V | version) echo "slurm 22.05 (Fairgrant's stand-in)" && exit ;; # Open MPI's mpirun asks.
        export)
            IFS=, read -ra entries <<<"$2"
            for entry in "${entries[@]}"; do [[ $entry == *=* ]] && export "${entry?}"; done
            ;;
        multi-prog | het-group) fail "--$1 is not supported under Fairgrant" ;;
    esac
}

while [[ $1 == -?* ]]; do
    word=$1
    shift
    case $word in
        --) break ;;
        --*=*) word=${word#--} && take "${word%%=*}" "${word#*=}" ;;
        --*) if [[ $flags == *" ${word#--} "* ]]; then take "${word#--}"; else take "${word#--}" "$1"; shift; fi ;;
        *)
            while word=${word:1} && [[ $word ]]; do
                letter=${word:0:1}
                [[ $letter == [EHlOQsuVvXZ] ]] && { take "$letter"; continue; }
                if [[ ${word:1} || $letter == [IKk] ]]; then take "$letter" "${word:1}"; else take "$letter" "$1"; shift; fi
                break
            done
            ;;
    esac
done

tasks=${tasks:-${per_node:-${SLURM_NTASKS:-1}}} gpus_per_task=${gpus_per_task##*:}
for number in "$tasks" "${cpus:-1}"; do
    [[ $number =~ ^[1-9][0-9]{0,5}$ ]] || fail "'$number' is not a count of tasks or CPUs"
done
[[ ${gpus:-0} =~ ^[0-9]$|^[1-9][0-9]$ && ${gpus_per_task:-0} =~ ^[0-9]$|^[1-9][0-9]$ ]] || fail "give GPUs as a count"
(($#)) || fail "no command was given"
((tasks == 1)) || [[ ${mpi:-none} == none ]] || fail "--mpi=$mpi is not supported under Fairgrant; use mpirun"
IFS=, read -ra devices <<<"$SLURM_JOB_GPUS"
wanted_cpus=$((tasks * ${cpus:-1})) wanted_gpus=${gpus:-$((tasks * ${gpus_per_task:-0}))}
((wanted_gpus <= ${#devices[@]})) || fail "the step needs $wanted_gpus GPUs, and the job has ${#devices[@]}"
if ((wanted_cpus > SLURM_CPUS_ON_NODE)); then
    [[ $shares ]] || ((tasks <= ${SLURM_NTASKS:-1} && ${cpus:-1} <= SLURM_CPUS_ON_NODE)) ||
        fail "the step needs $wanted_cpus CPUs, and the job has $SLURM_CPUS_ON_NODE"
    wanted_cpus=$SLURM_CPUS_ON_NODE
fi

# Steps started with & wait for each other's CPUs and GPUs. Each is a file that names its holder.
claim() { # kind, how many, out of how many; sets `claimed`
    local unit holder
    claimed=()
    for ((unit = 0; unit < $3 && ${#claimed[@]} < $2; unit++)); do
        holder=
        read -r holder 2>/dev/null <"$FAIRGRANT_STEPS/$1$unit"
        [[ $holder ]] && kill -0 "$holder" 2>/dev/null || claimed+=("$unit")
    done
    ((${#claimed[@]} == $2))
}
exec 9>>"$FAIRGRANT_STEPS/lock"
[[ $SLURM_STEP_ID ]] && shares=1 # It would wait for the step that started it.
while flock 9 || exit 1; do
    [[ $shares ]] && break
    claim cpu "$wanted_cpus" "$SLURM_CPUS_ON_NODE" && held=("${claimed[@]/#/cpu}") &&
        claim gpu "$wanted_gpus" "${#devices[@]}" && break
    flock -u 9
    sleep 0.2
done
if [[ ! $shares ]]; then
    for unit in "${held[@]}" "${claimed[@]/#/gpu}"; do echo $$ >"$FAIRGRANT_STEPS/$unit"; done
    if ((wanted_gpus)); then
        all=("${devices[@]}") devices=()
        for unit in "${claimed[@]}"; do devices+=("${all[unit]}"); done
    fi
fi
read -r step 2>/dev/null <"$FAIRGRANT_STEPS/count" || step=0
echo $((step + 1)) >"$FAIRGRANT_STEPS/count"
exec 9>&-

# The agent's caps are the whole job's, which each of several tasks would take for itself.
if ((tasks > 1)); then
    for cap in ${!OMP_NUM*} ${!MKL_NUM*} ${!OPENBLAS_NUM*} ${!BLIS_NUM*} ${!NUMBA_NUM*} ${!NUMEXPR_NUM*}; do
        [[ ${!cap} == "$SLURM_CPUS_ON_NODE" ]] && export "$cap=${cpus:-1}"
    done
fi
ranks=$(seq -s, 0 $((tasks - 1)))
export SLURM_STEP_ID=$step SLURM_STEPID=$step SLURM_STEP_NODELIST=$SLURM_JOB_NODELIST SLURM_STEP_NUM_NODES=1 \
    SLURM_NTASKS=$tasks SLURM_NPROCS=$tasks SLURM_STEP_NUM_TASKS=$tasks SLURM_TASKS_PER_NODE=$tasks \
    SLURM_STEP_TASKS_PER_NODE=$tasks SLURM_GTIDS=$ranks SLURM_LAUNCH_NODE_IPADDR=127.0.0.1
[[ $cpus ]] && export SLURM_CPUS_PER_TASK=$cpus

file_name() { # sets `file`
    local rest=$1 value
    file=
    while [[ $rest =~ ^([^%]*)%([0-9]?)(.?)(.*)$ ]]; do
        file+=${BASH_REMATCH[1]} rest=${BASH_REMATCH[4]} value=
        case ${BASH_REMATCH[3]} in
            A) value=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID} ;;
            a) value=${SLURM_ARRAY_TASK_ID:-4294967294} ;;
            j) value=$SLURM_JOB_ID ;;
            n) value=0 ;;
            s) value=$step ;;
            t) value=$2 ;;
            J) file+=$SLURM_JOB_ID.$step ;;
            N) file+=$SLURMD_NODENAME ;;
            u) file+=$SLURM_JOB_USER ;;
            x) file+=$SLURM_JOB_NAME ;;
            %) file+=% ;;
            *) file+=%${BASH_REMATCH[2]}${BASH_REMATCH[3]} ;;
        esac
        [[ $value ]] && printf -v value "%0${BASH_REMATCH[2]}d" "$value"
        file+=$value
    done
    file+=$rest
    [[ $1 == none ]] && file=/dev/null
}

become_task() { # rank, command...
    local rank=$1 IFS=,
    shift
    export SLURM_PROCID=$rank SLURM_LOCALID=$rank SLURM_TASK_PID=$BASHPID
    if ((${#devices[@]})); then
        export SLURM_STEP_GPUS="${devices[*]}"
        ((gpus_per_task)) && devices=("${devices[@]:rank * gpus_per_task:gpus_per_task}")
        ((wanted_gpus)) && export CUDA_VISIBLE_DEVICES="${devices[*]}"
    fi
    [[ $output ]] && { file_name "$output" "$rank"; exec >>"$file" 2>&1 || exit 1; }
    [[ $error ]] && { file_name "$error" "$rank"; exec 2>>"$file" || exit 1; }
    [[ ${input:-all} == all ]] || { file_name "$input" "$rank"; exec <"$file" || exit 1; }
    [[ $1 == */* ]] || type -P -- "$1" >/dev/null || [[ ! -x $1 ]] || set -- "./$1" "${@:2}"
    [[ $label ]] || exec -- "$@"
    printf -v rank "%${#last}d" "$rank"
    set -o pipefail
    { "$@" 2>&1 >&3 3>&- | sed -u "s/^/$rank: /" >&2; } 3>&1 | sed -u "s/^/$rank: /"
    exit
}

last=$((tasks - 1))
for ((rank = 0; rank < tasks && ! append; rank++)); do
    for pattern in "$output" "$error"; do
        [[ $pattern ]] && { file_name "$pattern" "$rank"; : >"$file" || exit 1; }
    done
done
((tasks == 1)) && become_task 0 "$@"

# Every task reads all of the step's input. The end of a pipe is not waited for, as it may never come.
copy=$FAIRGRANT_STEPS/input$step
if [[ ${input:-all} == all && (-p /dev/stdin || -f /dev/stdin) ]]; then
    pipes=()
    for ((rank = 0; rank < tasks; rank++)); do pipes+=("$copy.$rank"); done
    mkfifo "${pipes[@]}" || exit 1
    tee -p "${pipes[@]}" <&0 >/dev/null 2>&1 &
    feeder=$!
    disown
fi
pids=()
trap 'kill "${pids[@]}" 2>/dev/null' TERM INT
for ((rank = 0; rank < tasks; rank++)); do
    if [[ $feeder ]]; then become_task "$rank" "$@" <"$copy.$rank" & else become_task "$rank" "$@" & fi
    pids+=($!)
done
left=("${pids[@]}")
while [[ $stops ]] && ((${#left[@]})); do
    sleep 0.1
    for rank in "${!left[@]}"; do
        kill -0 "${left[rank]}" 2>/dev/null && continue
        wait "${left[rank]}" || kill "${left[@]}" 2>/dev/null
        unset "left[rank]"
    done
done
worst=0
for pid in "${pids[@]}"; do
    # A trapped signal cuts a wait short.
    while wait "$pid" 2>/dev/null; code=$?; kill -0 "$pid" 2>/dev/null; do :; done
    ((code > worst)) && worst=$code
done
[[ $feeder ]] && kill "$feeder" 2>/dev/null
exit "$worst"
