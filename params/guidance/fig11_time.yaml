figure: fig11_time
level: GoToObj
