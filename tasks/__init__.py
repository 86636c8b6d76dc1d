"""The families of controllers that ship with Towline, one package each."""
