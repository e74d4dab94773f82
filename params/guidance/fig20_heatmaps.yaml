figure: fig20_heatmaps
level: PutNextLocal
maps: 12
