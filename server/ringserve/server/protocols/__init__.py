"""How each protocol's messages map to the data model. Nothing here touches a socket."""
