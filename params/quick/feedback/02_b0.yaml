width: 64
epochs: 4
batch_size: 64
seeds: [4101, 4102]
