"""Training of conditions over many seeds, with statistics and a report."""
