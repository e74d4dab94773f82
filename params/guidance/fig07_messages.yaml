figure: fig07_messages
level: GoToObj
