figure: fig08_heatmaps
level: GoToObj
maps: 2
