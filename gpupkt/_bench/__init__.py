"""`gpupkt bench`: a matrix of measurements, and the reports of it."""
