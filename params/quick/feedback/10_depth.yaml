epochs: 1
seeds: [4101, 4102]
depths: [2, 8]
