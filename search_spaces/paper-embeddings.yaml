# The table of Culhane's paper on character, subword and unfrozen embeddings, over three seeds.
#
#   python -m bidaf.search run search_spaces/paper-embeddings.yaml
#   python -m analysis compare runs/paper-embeddings --by preset
#   python -m analysis curves runs/paper-embeddings --by preset    # the paper's figure
#
# Every grid point trains to completion. docs/results.md has overrides for a small budget.

budget: {epochs: 30}
seeds: 3                      # increase it later, and the same command adds the new trials
keep_weights: null            # every trial can be an ensemble member, or be evaluated on test
grid:
  preset:
    - baseline
    - char-v1
    - char-v2
    - subword-char-v1
    - subword-char-v2
    - subword-cnn
    - subword-mlp
    - subword-only
    - unfrozen-subword
    - unfrozen
