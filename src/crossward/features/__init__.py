"""All that is fitted on training rows: vocabulary, value scales, tokens and summaries."""
