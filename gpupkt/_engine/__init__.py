"""The native packet path: batches, the port interface, executors and the worker loop."""
