"""The main window: its menus, commands, series browser and the layout of the panes."""
