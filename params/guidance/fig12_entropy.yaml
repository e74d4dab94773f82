figure: fig12_entropy
level: GoToObj
panels: [entropy]
