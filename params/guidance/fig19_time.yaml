figure: fig19_time
level: PutNextLocal
