# Levett and Ding: char-lstm, with a constant learning rate of 0.4.
base: char-lstm
train.lr_scale: 0.8    # Times Adadelta's default of 0.5. A scale also applies to other optimizers.
