figure: fig18_observations
level: PutNextLocal
