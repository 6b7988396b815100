#!/usr/bin/env bash
# Runs one fsl command on a Ray cluster that lives as long as the allocation, and exits as it does.
#   sbatch infra/slurm.sh tune forget-update --data /shared/photos --storage /shared/fsl
#SBATCH --job-name=fsl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=1
#SBATCH --mem=32G
#SBATCH --time=04:00:00
# The nodes need NVIDIA's driver R580 or later, as torch is built for CUDA 13.
set -euo pipefail

: "${SLURM_JOB_ID:?Submit this script with sbatch.}" "${1:?Give a command of fsl, such as train.}"
cpus=$SLURM_CPUS_PER_TASK gpus=${SLURM_GPUS_ON_NODE:-0}
# Other jobs may share these nodes, so ports, folder and token are this job's own.
port=$((20000 + SLURM_JOB_ID % 3000 * 3))
address=$SLURMD_NODENAME:$port
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# Without this, fsl would plan for only those nodes that have joined so far.
export FSL_NODES="[{count: $SLURM_JOB_NUM_NODES, cpus: $cpus, gpus: $gpus}]"
# Ray would size the object store, which fsl hardly uses, by the machine and not the allocation.
start=(ray start --block --object-store-memory=500000000
    --dashboard-agent-listen-port=0 --min-worker-port=0 --max-worker-port=0)

# By pid, since stopping Ray by name would also end the user's other jobs on these nodes.
head='' nodes='' driver=''
finish() {
    for pid in $driver $nodes $head; do
        kill "$pid" 2>/dev/null || true
        wait "$pid" || true
    done
}
trap finish EXIT
trap 'exit 130' INT TERM

# The driver would wait for a lost node until the time limit.
pause_while_ray_lives() {
    for pid in $head $nodes; do
        kill -0 "$pid" 2>/dev/null || { echo "A Ray node has stopped." >&2 && exit 1; }
    done
    sleep 1
}

"${start[@]}" --head --port="$port" --num-cpus=0 --num-gpus=0 --temp-dir="/tmp/fsl-$SLURM_JOB_ID" \
    --dashboard-host=127.0.0.1 --dashboard-port=$((port + 1)) --ray-client-server-port=$((port + 2)) >&2 &
head=$!
until ray health-check --address="$address" &>/dev/null; do pause_while_ray_lives; done

srun --ntasks-per-node=1 --cpus-per-task="$cpus" --kill-on-bad-exit=1 \
    "${start[@]}" --address="$address" --num-cpus="$cpus" --num-gpus="$gpus" >&2 &
nodes=$!

RAY_ADDRESS=$address fsl "$@" &
driver=$!
while kill -0 "$driver" 2>/dev/null; do pause_while_ray_lives; done
wait "$driver"
