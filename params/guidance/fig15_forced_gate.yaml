figure: fig15_forced_gate
level: PutNextLocal
