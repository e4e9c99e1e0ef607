"""The reports and the model card: offline pages, made from aggregates alone."""
