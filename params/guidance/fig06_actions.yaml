figure: fig06_actions
level: GoToObj
