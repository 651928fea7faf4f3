#!/bin/bash
# Not run on a TPU. See docs/devices.md. On a TPU VM:
#   deploy/tpu_vm.sh --corpus=gs://BUCKET/records --tokenizer=gs://BUCKET/records --output_dir=gs://BUCKET/run
# On a pod, keep `deploy/tpu_vm.sh worker` running on every host, and then add --tpu=NAME to that command on one.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=$root/.venv-tpu

make_venv() {
    local python
    # The project needs 3.11, and tensorflow-tpu has no wheel after 3.13.
    for python in python3.11 python3.12 python3.13; do
        if "$python" -m venv --clear "$venv" >/dev/null 2>&1; then
            return
        fi
    done
    # A TPU VM comes with 3.10. uv fetches another Python without root.
    local tools
    tools=$(mktemp -d)
    python3 -m pip install --quiet --target "$tools" uv
    rm -rf "$venv"
    "$tools/bin/uv" venv --no-project --seed --python 3.11 "$venv"
    rm -r "$tools"
}

install_packages() {
    # `tensorflow` has the same files as the TPU build, so it is left out, and the project goes in without dependencies.
    "$venv/bin/python" - "$root/pyproject.toml" >"$venv/requirements.txt" <<'END'
import re, sys, tomllib

with open(sys.argv[1], "rb") as file:
    needs = tomllib.load(file)["project"]["dependencies"]
print(*(need for need in needs if not re.match(r"tensorflow(?![\w-])", need)), sep="\n")
END
    grep -Ev '^tensor(flow|board)' "$root/constraints.txt" >"$venv/constraints.txt"
    # TensorFlow looks up a pod's name with the last two. cloud-tpu-client would force old libraries on gcsfs.
    "$venv/bin/python" -m pip install --constraint "$venv/constraints.txt" --requirement "$venv/requirements.txt" \
        'tensorflow-tpu==2.20.*' google-api-python-client oauth2client
    "$venv/bin/python" -m pip install --no-deps --editable "$root"
}

use_the_chips() {
    local found=("$venv"/lib/python3*/site-packages/libtpu/libtpu.so)
    if [ ! -e "${found[0]}" ]; then
        echo "error: $venv has no libtpu.so. Remove that folder and try again." >&2
        exit 1
    fi
    # v5e and later work only through this plug-in. The VM's own libtpu is for another TensorFlow.
    export NEXT_PLUGGABLE_DEVICE_USE_C_API=true TF_PLUGGABLE_DEVICE_LIBRARY_PATH=${found[0]} TPU_LIBRARY_PATH=${found[0]}
    unset TPU_LOAD_LIBRARY
}

if [ ! -e "$venv/.installed" ]; then
    make_venv
fi
if [ "$root/pyproject.toml" -nt "$venv/.installed" ] || [ "$root/constraints.txt" -nt "$venv/.installed" ]; then
    install_packages
    touch "$venv/.installed"
fi

# Records are read in small scattered ranges, for each of which the TPU build would fetch 512 MiB.
export GCS_READ_CACHE_MAX_SIZE_MB=${GCS_READ_CACHE_MAX_SIZE_MB:-0}
export GCS_READAHEAD_BUFFER_SIZE_BYTES=${GCS_READAHEAD_BUFFER_SIZE_BYTES:-65536}

if [ "${1:-}" = worker ]; then
    use_the_chips
    exec "$venv/bin/start_grpc_tpu_worker"
fi

tpu=local previous=
for argument in "$@"; do
    if [[ $argument == --tpu=* || $previous == --tpu ]]; then
        tpu=${argument#--tpu=}
    fi
    previous=$argument
done
if [ "$tpu" = local ]; then
    use_the_chips
else
    # This host's worker holds its chips.
    export TPU_LOAD_LIBRARY=0
    unset NEXT_PLUGGABLE_DEVICE_USE_C_API TF_PLUGGABLE_DEVICE_LIBRARY_PATH
fi
exec "$venv/bin/python" -m pretrain.run --flagfile="$root/configs/bert_base.flags" --strategy=tpu "$@"
