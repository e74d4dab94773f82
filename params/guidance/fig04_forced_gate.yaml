figure: fig04_forced_gate
level: GoToObj
