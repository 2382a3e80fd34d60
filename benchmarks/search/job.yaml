# measure.py gives it its data and its seed.
name: search
code: ../../payload
gpus: 0
cpus: 1
command: >-
  python train.py --data "$GPUYARD_INPUT_DATA" --validation 10000 --model mlp --hidden 32 --batch 250 --epochs 27
  --learning-rate "$LR" --dropout "$DROPOUT" --weight-decay "$DECAY" --seed "$SEED" --reproducible
env: {SEED: 1}
sweep:
  LR: {log_uniform: [1e-4, 3e-2]}
  DROPOUT: {uniform: [0, 0.5]}
  DECAY: {log_uniform: [1e-4, 1]}
search: {trials: 27, parallel: 2, metric: validation_error}
