"""--time-report: predicted clocks, what they say of a step, and notes on speed."""
