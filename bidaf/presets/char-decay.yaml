# Levett and Ding: char-lstm, with the learning rate multiplied by 0.95 after each epoch.
base: char-lstm
train.schedule: {kind: exponential, gamma: 0.95, stepwise: true}
