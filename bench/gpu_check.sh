#!/usr/bin/env bash
# The GPU tests and the benchmarks, with their results in a directory. Each step has a timeout,
# and with the quick profile those add up to under ten minutes.
out=${1:-results}
python=${PYTHON:-python3}
profile=${PROFILE:-quick}
status=0
mkdir -p "$out"
export PYTHONPATH=$PWD

step() {
  local name=$1 seconds=$2
  shift 2
  timeout --signal INT --kill-after 5 "$seconds" "$@" >"$out/$name.log" 2>&1 || status=1
  echo "$name, at $SECONDS s: $(tail -n 1 "$out/$name.log")"
}

step device 15 "$python" -c 'import torch; print(torch.cuda.get_device_name(), torch.__version__)'
[ $status = 0 ] || exit 1
step build 70 "$python" setup.py build_ext --inplace
# Only these files are collected, since others need packages that a GPU machine may lack. Most of
# the time goes to compiling kernels, on a core each.
mapfile -t marked < <(grep -rl --include 'test_*.py' --exclude-dir ops 'mark\.gpu' tests)
step tests 180 env OMP_NUM_THREADS=1 "$python" -m pytest -q -n auto --maxprocesses 14 \
  --dist worksteal tests/ops tests/training/test_adamw.py "${marked[@]}" -k "ops or gpu or adamw"
# An untimed pass compiles the baselines side by side, and the timed one finds them in torch's cache.
benchmarks=(-m pytest -q bench/test_ops.py bench/test_fit.py --profile "$profile")
[ "$profile" = quick ] && timeouts=(80 110) || timeouts=(150 330)
step compile "${timeouts[0]}" env OMP_NUM_THREADS=1 "$python" "${benchmarks[@]}" -n auto \
  --maxprocesses 14 --dist worksteal -k "compiled or tabaug]"
step benchmarks "${timeouts[1]}" "$python" "${benchmarks[@]}" --benchmark-quiet \
  --benchmark-json "$out/benchmarks.json"
step report 20 "$python" -m bench.report "$out/benchmarks.json" "$out"
# XGBoost and CatBoost may be missing, so the default's baseline here is scikit-learn's boosting.
step default 90 "$python" -m bench.trees --warm-up --models tabaug tabaug-cpu scikit-learn
exit $status
