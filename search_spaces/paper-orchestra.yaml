# The table of Levett and Ding's paper on ensembles of BiDAF variants, over three seeds.
#
#   python -m bidaf.search run search_spaces/paper-orchestra.yaml
#   python -m analysis compare runs/paper-orchestra --by preset
#   python -m analysis ensemble runs/paper-orchestra --members E5 --out models/orchestra
#
# Every grid point trains to completion. docs/results.md has overrides for a small budget.

budget: {epochs: 30}
seeds: 3                      # increase it later, and the same command adds the new trials
keep_weights: null            # every trial can be an ensemble member, or be evaluated on test
grid:
  preset:
    - baseline
    - w2v-null
    - w2v-glove
    - char-lstm
    - w2v-glove-char
    - char-1gru
    - char-2gru
    - char-3gru
    - char-decay
    - char-lr04
