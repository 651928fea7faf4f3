#!/bin/bash
# Not run on Slurm. The reading of its variables is tested.
#   sbatch deploy/slurm.sbatch --corpus=/data/text --tokenizer=/data/vocab --output_dir=/data/run
#SBATCH --job-name=maskwright
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the limit, the workers are told to save and stop.
#SBATCH --signal=TERM@300

srun .venv/bin/python -m pretrain.run --flagfile=configs/bert_base.flags --strategy=multi_worker "$@"
status=$?
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
