# Which optimizer, learning rate and schedule suit BiDAF?
#
#   python -m bidaf.search run search_spaces/schedules.yaml --demo
#
# A cyclic trial saves a snapshot at the end of each cycle. `ensemble` considers each of them.

budget: {trials: 48, epochs: 6, hours: 12}
asha: {first_rung: 0.375, reduction: 3}       # late, because schedules differ most near the end
base: fast
start_from: [{train.optimizer: muon, train.lr_scale: 1.5, train.schedule.kind: linear}]

train.lr: null                # the optimizer's default: 0.5 for Adadelta, 0.002 for the others

space:
  train.optimizer: {choice: [adadelta, adamw, muon]}
  train.lr_scale: {float: [0.3, 4], log: true}       # multiplies the default learning rate
  train.batch_size: {choice: [32, 48, 96]}
  train.averaging: {choice: [0.99, 0.999]}           # decay of the weights' moving average
  # `when` makes a dimension conditional. If the condition is false, the base's value applies.
  train.weight_decay: {float: [1e-3, 0.2], log: true, when: {train.optimizer: [adamw, muon]}}

  # Each of the last three is sampled only for the schedule that reads it.
  train.schedule.kind: {choice: [constant, exponential, linear, cosine, cyclic]}
  train.schedule.warmup: {int: [0, 400]}
  train.schedule.gamma: {float: [0.3, 0.95]}
  train.schedule.decay_share: {float: [0.2, 1]}
  train.schedule.cycles: {int: [2, 5]}
