unasked: [0, 1]
