#!/usr/bin/env bash
# Runs the branches of one batch job in the environment that submitted it.
#
# It stands in for law's own job script, which splits paths at spaces and does not hand SIGTERM on
# to the task. The first argument is shell code that enters the environment, in base64. The others
# are law's: module, class, parameters and branches (both in base64), and workers.
set -euo pipefail

eval "$(base64 --decode <<< "$1")"
eval "parameters=( $(base64 --decode <<< "$4") )"
branches="$(base64 --decode <<< "$5")"

set_up() { source "$TFPIPE_SETUP"; }
if [ -n "${TFPIPE_SETUP:-}" ]; then
    set +euo pipefail  # which sites' scripts are not written for
    set_up || { echo "error: $TFPIPE_SETUP ended with status $?" >&2; exit 1; }
    set -euo pipefail
fi

workers=()
if [ "$6" != 1 ]; then workers=(--workers "$6"); fi  # law's default, which would rule out ours

exec "${TFPIPE_PYTHON}" -m law run "$2.$3" "${parameters[@]}" \
    --workflow local --branches "${branches// /,}" ${workers[@]+"${workers[@]}"}
