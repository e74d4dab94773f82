learning_rates: [0.03, 0.1]
epochs: 1
fresh_seeds: [5101, 5102]
