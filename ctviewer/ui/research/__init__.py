"""The dialogs for labels, models and evaluation results, and the widgets that they share with the wizard."""
