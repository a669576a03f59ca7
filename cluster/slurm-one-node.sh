#!/usr/bin/env bash
# A search on one preemptible node. It requeues itself until the search is finished.
# Activate the environment first. If compute nodes have no network, run `bidaf-search prepare`.
#
#   sbatch cluster/slurm-one-node.sh embeddings --out runs/embeddings
#
#SBATCH --job-name=bidaf
#SBATCH --nodes=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -u

bidaf-search run "$@" &
search_pid=$!

# Slurm sends USR1 before the time limit. It sends TERM on scancel, or on preemption, after which
# Slurm requeues the job itself.
is_out_of_time=false
trap 'is_out_of_time=true; kill -TERM "$search_pid"' USR1
trap 'kill -TERM "$search_pid"' TERM

# Each signal interrupts `wait`, while the trials are still saving their progress.
while kill -0 "$search_pid" 2>/dev/null; do
    wait "$search_pid"
done
wait "$search_pid"
status=$?
if $is_out_of_time && ((status != 0)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
