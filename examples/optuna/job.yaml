# One trial. search.py submits it again and again, with the values that Optuna chooses.
command: python3 descend.py
strict: true
gpus: 0
env: {LR: 0.01, MOMENTUM: 0.9}
metrics: {loss: 'loss (\S+)'}
