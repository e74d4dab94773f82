figure: fig16_actions
level: PutNextLocal
