"""The report: one offline page, made from results.json alone."""
