seeds: [1, 2]
rivals: [periodic, margin]
rates: [0.5]
thresholds: [0.5]
evaluator_prices: [0.004, 0.016]
practice: {twins: 100, rounds: 1, steps: 30, learning_rate: 0.01, price_range: [0.001, 0.03]}
