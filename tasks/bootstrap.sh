#!/usr/bin/env bash
# Runs the branches of one batch job in the environment that submitted it.
#
# It stands in for law's own job script, which splits paths at spaces and does not hand SIGTERM on
# to the task. The first argument is shell code that enters the environment, in base64; it may also
# set the hooks of a subclass. The others are law's: module, class, parameters and branches (both
# in base64), and workers.
set -euo pipefail

bootstrap_command="" stageout_file="" stageout_command=""
eval "$(base64 --decode <<< "$1")"
eval "parameters=( $(base64 --decode <<< "$4") )"
branches="$(base64 --decode <<< "$5")"

fail() { echo "error: $1 ended with status $2" >&2; exit 1; }

set_up() {
    if [ -n "${TFPIPE_SETUP:-}" ]; then source "$TFPIPE_SETUP" || fail "$TFPIPE_SETUP" $?; fi
    eval "$bootstrap_command" || fail "the bootstrap command" $?
}
set +euo pipefail  # which sites' scripts are not written for
set_up
set -euo pipefail

task=("${TFPIPE_PYTHON}" -m law run "$2.$3" "${parameters[@]}")
task+=(--workflow local --branches "${branches// /,}")
if [ "$6" != 1 ]; then task+=(--workers "$6"); fi  # law's default, which would rule out ours

if [ -z "$stageout_file$stageout_command" ]; then exec "${task[@]}"; fi

set +euo pipefail
"${task[@]}" &
running=$!
trap 'kill -TERM $running; was_interrupted=yes' TERM
while true; do  # a signal ends the wait, but the task still saves its checkpoint
    was_interrupted=""
    wait $running
    status=$?
    if [ -z "$was_interrupted" ]; then break; fi
done
trap - TERM

if [ -n "$stageout_file" ]; then bash "$stageout_file" $status || fail "$stageout_file" $?; fi
eval "$stageout_command" || fail "the stage-out command" $?
exit $status
