figure: fig17_messages
level: PutNextLocal
