"""Views for a browser: the report, and the parts that it shares with the web page."""
