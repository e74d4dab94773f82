seed_count: 2
max_iterations: 60
cone_heights: [10, 100]
