#!/usr/bin/env bash
# A search on several nodes of one type. The run directory must be on a shared file system, or be a
# URI. Activate the environment first. Submit it again to resume.
#
#   sbatch --nodes=4 cluster/slurm-several-nodes.sh embeddings --out runs/embeddings
#
#SBATCH --job-name=bidaf
#SBATCH --nodes=2
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --gpus-per-node=1
#SBATCH --no-kill
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@120
set -u

RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))') || exit
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Otherwise the driver waits, without limit, for worker processes that may be unable to start.
export RAY_enable_worker_prestart=0 RAY_prestart_worker_first_driver=0
port=$((7000 + SLURM_JOB_ID % 1000))
address=$(hostname):$port

# Slurm sends TERM to every process of a job, and Ray's must outlive the trials' last saves.
start_node=(env --block-signal=TERM ray start --block --num-cpus="$SLURM_CPUS_ON_NODE")
"${start_node[@]}" --head --port="$port" --include-dashboard=false &
head_pid=$!
# Each Ray node is a child of this job and exits with it, so no machine-wide stop is required.
trap '{ kill -KILL "$head_pid"; jobs -p | xargs -r kill; } 2>/dev/null' EXIT
until ray health-check --address="$address" 2>/dev/null; do
    kill -0 "$head_pid" || exit
    sleep 2
done

# An exclusive job has all GPUs of a node, but a step inherits --gpus-per-node.
export SLURM_GPUS_PER_NODE=${SLURM_GPUS_ON_NODE-}
[[ -n $SLURM_GPUS_PER_NODE ]] || unset SLURM_GPUS_PER_NODE
# One step for each node, so that a node that fails ends no other. Each gets trials when it joins.
for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
    if [[ $node != "$SLURMD_NODENAME" ]]; then
        srun --nodelist="$node" --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_ON_NODE" \
            "${start_node[@]}" --address="$address" &
    fi
done

bidaf-search run "$@" --address "$address" &
search_pid=$!
trap 'kill -TERM "$search_pid"' USR1 TERM
# Each signal interrupts `wait`, while the trials are still saving their progress.
while kill -0 "$search_pid" 2>/dev/null; do
    wait "$search_pid"
done
wait "$search_pid"
