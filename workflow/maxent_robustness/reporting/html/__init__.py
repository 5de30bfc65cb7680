"""report.html: one offline page with the conclusions, the figures and the settings."""
