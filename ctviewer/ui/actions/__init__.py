"""The action handlers, one module for each menu. `ui.bindings` gives them their titles and keys."""
