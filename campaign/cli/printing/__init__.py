"""The text that commands print, where it is more than a line or two. A run's own views are in `campaign.views`."""
