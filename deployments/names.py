"""The two Serve applications' names and routes."""

CONTROL_APP, CONTROL_ROUTE = "adaptive-control", "/"
INFERENCE_APP, INFERENCE_ROUTE = "adaptive-inference", "/v1"
