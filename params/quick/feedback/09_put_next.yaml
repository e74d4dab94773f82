epochs: 1
learning_rates: [0.03]
