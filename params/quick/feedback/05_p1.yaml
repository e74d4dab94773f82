epochs: 4
seeds: [4101, 4102]
