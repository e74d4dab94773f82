figure: fig05_policy_loss
level: GoToObj
panels: [loss]
