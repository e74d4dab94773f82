figure: fig10_observations
level: GoToObj
