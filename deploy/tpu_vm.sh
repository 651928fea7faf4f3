#!/bin/bash
# Not run. On a TPU VM, from the checkout:
#   deploy/tpu_vm.sh --corpus=gs://BUCKET/records --tokenizer=gs://BUCKET/records --output_dir=gs://BUCKET/run
# For a pod, add --tpu=NAME. Its workers must run the same version of TensorFlow.
set -eu
if [ ! -e .venv-tpu/.installed ]; then
    python3 -m venv .venv-tpu
    .venv-tpu/bin/pip install . 'tensorflow==2.20.*'
    # The TPU build takes the place of the usual one. Google's TPU guide says where its libtpu is published.
    .venv-tpu/bin/pip uninstall --yes tensorflow
    .venv-tpu/bin/pip install 'tensorflow-tpu==2.20.*'
    touch .venv-tpu/.installed
fi
exec .venv-tpu/bin/python -m pretrain.run --flagfile=configs/bert_base.flags --strategy=tpu "$@"
